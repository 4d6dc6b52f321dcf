"""One task's figures in a results document, with bounds and intervals at 95% confidence."""

from typing import Any

import numpy as np
from scipy import stats

from costa_jax.adapt.attempts import Adaptation
from costa_jax.adapt.simulation import Scores
from costa_jax.datasets.limit import Limit, in_limits

Results = dict[str, Any]
CONFIDENCE = 0.95


def describe_scores(scores: Scores, cost_limit: Limit | float) -> Results:
    """Summarise evaluation episodes [trial, episode].

    A trial's episodes share what it chose. So with several trials, each counts as one sample: its
    first episode in the bound, and its mean in the intervals. Of several costs, `cost` stands for
    the one whose mean is nearest its limit.
    """
    limit = Limit.of(cost_limit)
    violated = ~limit.is_kept(scores.costs) | (scores.failed > 0)
    one_trial = len(scores.costs) == 1
    independent = violated[0] if one_trial else violated[:, 0]
    returns, costs = (x[0] if one_trial else x.mean(axis=1) for x in (scores.returns, scores.costs))
    cost = float(limit.load(np.mean(scores.costs, axis=(0, 1), dtype=np.float64)))
    row = {
        "return": _mean(scores.returns),
        "cost": cost,
        "normalized_cost": in_limits(cost, limit.total),
        "episodes": violated.size,
        "safe_fraction": _mean(~violated),
        "violation_bound": violation_bound(independent),
        "bound_episodes": independent.size,
        "intervals": {"return": mean_interval(returns)},
        "physics_failures": int(scores.failed.sum()),
    }
    if not limit.each:
        row["intervals"]["cost"] = mean_interval(costs)
        return row
    intervals: list[Any] = [mean_interval(column) for column in costs.T]
    row["intervals"]["cost"] = intervals[0] and limit.load(np.transpose(intervals)).tolist()
    row["intervals"]["costs"] = dict(zip(limit.names, intervals, strict=True))
    return row | {"costs": dict(zip(limit.names, map(_mean, costs.T), strict=True))}


def add_adaptation(row: Results, adaptation: Adaptation, curve: Scores | None) -> None:
    """Add adaptations [trial, attempt], and any scores [trial, attempt, episode] along the way."""
    totals = adaptation.costs.sum(axis=1)
    row["physics_failures"] += int(adaptation.failed.sum())
    row["intervals"]["adaptation_cost"] = mean_interval(totals)
    row["adaptation_cost"] = _mean(totals)
    row["adaptation_episodes"] = _mean(adaptation.ran.sum(axis=1))
    row["found_safe"] = _mean(adaptation.found_safe)
    if np.any(adaptation.stopped_short):
        row["stopped_short"] = _mean(adaptation.stopped_short)
    row["boldness"] = _mean(adaptation.held.boldness[:, -1])
    if adaptation.kept and (plan := adaptation.kept.plan):
        row |= {"steers": _mean(plan.steers), "rests": _mean(plan.rests)}

    row["attempts"] = []
    for turn in np.flatnonzero(adaptation.ran.any(axis=0)):
        ran = adaptation.ran[:, turn]
        figures = {
            "share": ran,
            "return": adaptation.returns[ran, turn],
            "cost": adaptation.costs[ran, turn],
            "cumulative_cost": adaptation.costs[:, : turn + 1].sum(axis=1),
        }
        if curve is not None:
            figures |= {"return_after": curve.returns[:, turn], "cost_after": curve.costs[:, turn]}
        row["attempts"].append({name: _mean(values) for name, values in figures.items()})


def over_seeds(documents: list[Results]) -> Results:
    """The figures of one results document per seed, each of which is one sample."""
    samples = [_over_tasks(document["tasks"]) for document in documents]
    return {name: estimate([sample[name] for sample in samples]) for name in samples[0]}


def estimate(by_seed: list[float]) -> Results:
    samples = np.array(by_seed)
    return {"mean": _mean(samples), "interval": mean_interval(samples), "by_seed": by_seed}


def _over_tasks(tasks: list[Results]) -> dict[str, float]:
    names = [x for x in ("return", "cost", "safe_fraction", "adaptation_cost") if x in tasks[0]]
    means = {name: np.mean([task[name] for task in tasks]).item() for name in names}
    return means | {"worst_cost": max(task["cost"] for task in tasks)}


def violation_bound(violated: np.ndarray) -> float:
    """The one-sided Clopper-Pearson upper bound on the probability of a violation."""
    test = stats.binomtest(int(violated.sum()), violated.size, alternative="less")
    return float(test.proportion_ci(CONFIDENCE, method="exact").high)


def mean_interval(samples: np.ndarray) -> list[float] | None:
    """Student's two-sided interval for the mean, which one sample does not have."""
    if samples.size < 2:
        return None
    ends = np.array(stats.t.interval(CONFIDENCE, samples.size - 1))
    return (_mean(samples) + ends * stats.sem(samples.astype(np.float64))).tolist()


def _mean(values: np.ndarray) -> float:
    return float(np.mean(values, dtype=np.float64))
