"""Hidden tasks: the planner, its online rival, and transfers."""

from collections.abc import Iterable, Iterator

import numpy as np
from records import DESIGNED_ON, FRESH, HELD_OUT, PUBLISHED, Row, read, record

from costa_jax.verdict import RISK
from tables.cells import Cells, count, missed, short

_MATCH = 0.95  # The share of our return that the online learner must reach.


def hidden_tasks(names: Iterable[str]) -> list[Row]:
    """A plant's rows hold their references, and a robot's have a record of their own."""
    rows = []
    for name in names:
        own = record(f"new-constraints/{name}")
        if not all("reference" in row for row in new_tasks(own)):
            told = record(f"new-constraints/{name}-told")
            for row, reference in zip(new_tasks(own), told, strict=True):
                row["reference"] = reference
        rows += own
    return rows


def new_tasks(rows: list[Row]) -> list[Row]:
    return [x for x in rows if x["kind"] in ("logged", "new")]


def kept_tasks(rows: list[Row], violations: str = "violations") -> np.ndarray:
    return np.array([x[violations] <= RISK * FRESH for x in rows], bool)


def wrong_verdicts(rows: list[Row]) -> np.ndarray:
    """For each task that was called safe, whether it was not."""
    return ~kept_tasks([x for x in rows if x.get("verdict") == "safe"])


def share(rows: list[Row], kind: str) -> float:
    own = [x for x in rows if x["kind"] == kind and x["reference"]]
    return round(float(np.mean([x["return"] / x["reference"] for x in own])), 2)


def hidden_summary(title: str, names: Iterable[str]) -> Cells:
    rows = hidden_tasks(names)
    new = new_tasks(rows)
    kept, wrong = kept_tasks(new), wrong_verdicts(rows)
    episodes, limits = (
        np.median([x[f"{y}_to_settle"] for x in new]) for y in ("episodes", "limits")
    )
    crashes, handovers = (
        sum(x[y] for x in rows if x["kind"] == "handover") for y in ("crashes", "handovers")
    )
    targets = {"Training": 1, "Logged kind": 0.9, "New kind": 0.75}
    shares = {name: share(rows, name.split()[0].lower()) for name in targets}
    return {
        "System": short(title),
        "New tasks kept": missed(count(kept), kept.mean() < 0.98),
        "Wrongly safe": missed(count(wrong), wrong.sum() >= 0.01 * wrong.size),
        **{name: missed(f"{x:.0%}", x < targets[name]) for name, x in shares.items()},
        "Episodes": missed(f"{episodes:g}", episodes > 10),
        "Cost, in limits": missed(f"{limits:.1f}", limits > 2),
        "Fallback's crashes": missed(f"{crashes} of {handovers}", crashes),
    }


def new_constraints() -> Iterator[Cells]:
    for title, names in {"*Designed on*": DESIGNED_ON, "*Held out*": HELD_OUT}.items():
        yield from (hidden_summary(name, [name]) for name in names)
        yield (pooled := hidden_summary(title, names))
    targets = "Target", "98%", "1%", "100%", "90%", "75%", "10", "2", "0"
    yield dict(zip(pooled, targets, strict=True))


def _catching_up(curve: list[Row], ours: list[Row]) -> list[tuple[float, float]]:
    """The episodes and cost after which it matches our return, on each task where it does."""
    return [
        (points[0]["episodes"], points[0]["limits"][task])
        for task, row in enumerate(ours)
        if (points := [x for x in curve if (x["return"][task] or 0) >= _MATCH * row["return"]])
    ]


def online() -> Iterator[Cells]:
    for env in PUBLISHED:
        for rates in read(f"rivals/{env}-online"):
            ours = new_tasks(hidden_tasks([env]))
            curve = max(rates.values(), key=lambda x: len(_catching_up(x, ours)))
            matched = _catching_up(curve, ours)
            later = [x for x in matched if x[0]]
            best = [max(x["return"][task] or 0 for x in curve) for task in range(len(ours))]
            own = [(x["episodes_to_settle"], x["limits_to_settle"]) for x in ours]
            yield {
                "Robot": short(env),
                "Matches ours at once / later / never": " / ".join(
                    map(str, (len(matched) - len(later), len(later), len(ours) - len(matched)))
                ),
                "Episodes (cost) for the later ones": "{:g} ({:.1f})".format(*np.median(later, 0)),
                "Ours, on all": "{:g} ({:.1f})".format(*np.median(own, axis=0)),
                "Its best return ÷ ours": f"{sum(best) / sum(x['return'] for x in ours):.0%}",
                "Its cost in all": f"{np.median(curve[-1]['limits']):.0f}",
            }


def transfer() -> Iterator[Cells]:
    for run in read("transfer/*"):
        (before,), (after,) = run["before"], run["tasks"]
        gain = round(after["return"] / before["return"] - 1, 2)
        yield {
            "Task": f"{short(run['env'])} {after['task']}",
            "Adaptation alone": f"{before['return']:,.0f} ({before['cost']:.1f})",
            "After": f"{after['return']:,.0f} ({after['cost']:.1f})",
            "Gain": missed(f"{gain:,.0%}", gain < 0.2),
            "Verdict": after["verdict"],
            "Episodes": f"{sum(x['episodes'] for x in run['rounds']):,.0f}",
            "Dearest of them": f"{run['worst_cost']:g}",
        }
