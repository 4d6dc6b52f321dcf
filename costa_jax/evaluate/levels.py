"""Choosing among a policy's levels of boldness."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from costa_jax.evaluate.figures import Results
from costa_jax.verdict import Verdict, overall

_NEAR_BEST = 0.02  # So small a share of the return is not worth any more risk.


class Level(NamedTuple):
    boldness: float
    tasks: list[Results]  # Each training task's return, cost and verdict.

    @property
    def mean_return(self) -> float:
        return statistics.fmean(task["return"] for task in self.tasks)

    @property
    def worst_cost(self) -> float:
        return max(task["cost"] for task in self.tasks)

    @property
    def verdict(self) -> Verdict:
        return overall(task["verdict"] for task in self.tasks)

    def document(self) -> dict[str, Any]:
        verdict = {"verdict": self.verdict, "safe": self.verdict == "safe"}
        return {"boldness": self.boldness, **verdict, "tasks": self.tasks}


def choose(levels: Sequence[Level], hopeful: Sequence[int] = ()) -> int:
    """The cheapest of the safe levels that return about the most, or else the cheapest of all.

    The `hopeful` levels count as safe, to find which is worth more episodes.
    """
    allowed = [x for x, level in enumerate(levels) if level.verdict == "safe" or x in hopeful]
    if allowed:
        best = max(levels[index].mean_return for index in allowed)
        allowed = [x for x in allowed if levels[x].mean_return >= best - _NEAR_BEST * abs(best)]
    return min(
        allowed or range(len(levels)),
        key=lambda index: (levels[index].worst_cost, -levels[index].mean_return),
    )
