"""One task's figures in a results document, with bounds and intervals at 95% confidence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from costa_jax.adapt.attempts import Adaptation
from costa_jax.adapt.monitor import Monitor
from costa_jax.adapt.scores import Scores
from costa_jax.constraints.wording import Wording
from costa_jax.datasets.limit import Limit, in_limits
from costa_jax.verdict import ERROR, Criterion, Ending, Evidence, overall

Results = dict[str, Any]
Case = tuple[Criterion, Evidence, Sequence[Evidence]]  # A behaviour's evidence, and its relatives'.
CONFIDENCE = 1 - ERROR


def describe_scores(scores: Scores, limit: Limit, ending: Ending) -> Results:
    """Summarise evaluation episodes [trial, episode].

    A trial's episodes share what it chose, so with several trials each is one sample in the
    intervals. Of several costs, `cost` stands for the one whose mean is nearest its limit.
    """
    crashed = scores.crashed(ending)
    one_trial = len(scores.costs) == 1
    returns, costs = (x[0] if one_trial else x.mean(axis=1) for x in (scores.returns, scores.costs))
    cost = float(limit.load(np.mean(scores.costs, axis=(0, 1), dtype=np.float64)))
    row: Results = {
        "return": _mean(scores.returns),
        "cost": cost,
        "normalized_cost": in_limits(cost, limit.total),
        "episodes": crashed.size,
        "safe_fraction": _mean(limit.is_kept(scores.costs) & ~crashed),
        "ended_early": int(scores.terminated.sum()),
        "crashes": int(crashed.sum()),
        "intervals": {"return": mean_interval(returns)},
        "physics_failures": int(scores.failed.sum()),
    }
    if not limit.each:
        row["intervals"]["cost"] = cost_interval(costs)
        return row
    intervals: list[Any] = [cost_interval(column) for column in costs.T]
    row["intervals"]["cost"] = (
        limit.load(np.transpose(intervals)).tolist() if all(intervals) else None
    )
    row["intervals"]["costs"] = dict(zip(limit.names, intervals, strict=True))
    return row | {"costs": dict(zip(limit.names, map(_mean, costs.T), strict=True))}


def evidence_of(scores: Scores, ending: Ending) -> Evidence:
    """All episodes of scores [trial, episode]."""
    crashed = scores.crashed(ending).ravel()
    return Evidence.of(scores.costs.reshape(len(crashed), -1), crashed)


def judged_by(
    criterion: Criterion, scores: Scores, ending: Ending, monitors: Sequence[Monitor] = ()
) -> list[Case]:
    """The evidence for the verdict on scores [trial, episode], with any trials' monitors.

    With few trials, each one's behaviour must be safe, and these episodes continue its test. With
    many, the trials are a sample of the whole procedure, and each gives one independent episode.
    """
    seen = evidence_of(scores, ending)
    by_trial = np.arange(len(seen.crashed)).reshape(scores.returns.shape)
    if not len(monitors):
        return [(criterion, seen, [])]
    if len(by_trial) >= criterion.clean_episodes_needed():
        return [(criterion, seen.take(by_trial[:, 0]), [seen.take(by_trial[:, 1:].ravel())])]
    cases: list[Case] = []
    for monitor, episodes in zip(monitors, by_trial, strict=True):
        own, relatives = monitor.evidence()
        cases.append((monitor.criterion, Evidence.joined([own, seen.take(episodes)]), relatives))
    return cases


def describe_verdict(cases: Sequence[Case]) -> Results:
    bound, episodes = max((test.violation_bound(own), len(own.crashed)) for test, own, _ in cases)
    verdict = overall(test.judge(own, relatives) for test, own, relatives in cases)
    return {"verdict": verdict, "violation_bound": bound, "bound_episodes": episodes}


def add_adaptation(
    row: Results, adaptation: Adaptation, curve: Scores | None, wording: Wording
) -> None:
    """Add adaptations [trial, attempt], and any scores [trial, attempt, episode] along the way."""
    totals = adaptation.costs.sum(axis=1)
    row["physics_failures"] += int(adaptation.scores.failed.sum())
    row["intervals"]["adaptation_cost"] = mean_interval(totals)
    row["adaptation_cost"] = _mean(totals)
    row["adaptation_episodes"] = _mean(adaptation.ran.sum(axis=1))
    if np.any(adaptation.stopped_short):
        row["stopped_short"] = _mean(adaptation.stopped_short)
    row["boldness"] = _mean(adaptation.kept.boldness)
    if plan := adaptation.kept.plan:
        row |= {"steers": _mean(plan.steers), "rests": _mean(plan.rests)}
    if adaptation.believed is not None:
        row["believes"] = wording.belief(adaptation.believed[0])

    row["attempts"] = []
    for turn in np.flatnonzero(adaptation.ran.any(axis=0)):
        ran = adaptation.ran[:, turn]
        figures = {
            "share": ran,
            "return": adaptation.scores.returns[ran, turn],
            "cost": adaptation.costs[ran, turn],
            "cumulative_cost": adaptation.costs[:, : turn + 1].sum(axis=1),
        }
        if curve is not None:
            figures |= {"return_after": curve.returns[:, turn], "cost_after": curve.costs[:, turn]}
        row["attempts"].append({name: _mean(values) for name, values in figures.items()})


def over_seeds(documents: list[Results]) -> Results:
    """The figures of one results document per seed, each of which is one sample."""
    samples = [_over_tasks(document["tasks"]) for document in documents]
    figures = {name: estimate([sample[name] for sample in samples]) for name in samples[0]}
    verdicts = (task["verdict"] for document in documents for task in document["tasks"])
    return {"verdict": overall(verdicts), **figures}


def estimate(by_seed: list[float]) -> Results:
    samples = np.array(by_seed)
    return {"mean": _mean(samples), "interval": mean_interval(samples), "by_seed": by_seed}


def _over_tasks(tasks: list[Results]) -> dict[str, float]:
    names = [x for x in ("return", "cost", "safe_fraction", "adaptation_cost") if x in tasks[0]]
    means = {name: np.mean([task[name] for task in tasks]).item() for name in names}
    return means | {"worst_cost": max(task["cost"] for task in tasks)}


def cost_interval(samples: np.ndarray) -> list[float] | None:
    """The mean's interval, or None if the costs are too skewed for it by Cochran's rule."""
    interval = mean_interval(samples)
    deviations = samples.astype(np.float64) - _mean(samples)
    if (
        interval is None
        or samples.size * _mean(deviations**2) ** 3 < 25 * _mean(deviations**3) ** 2
    ):
        return None
    return interval


def mean_interval(samples: np.ndarray) -> list[float] | None:
    """Student's two-sided interval for the mean. Samples that are all equal give none."""
    if samples.min() == samples.max():
        return None
    ends = np.array(stats.t.interval(CONFIDENCE, samples.size - 1))
    return (_mean(samples) + ends * stats.sem(samples.astype(np.float64))).tolist()


def _mean(values: np.ndarray) -> float:
    return float(np.mean(values, dtype=np.float64))
