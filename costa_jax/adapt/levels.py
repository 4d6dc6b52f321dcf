"""Choosing among a policy's levels of boldness, by the pessimistic ends of their costs."""

import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

from costa_jax.adapt.figures import Results
from costa_jax.datasets.limit import is_safe

_NEAR_BEST = 0.02  # So small a share of the return is not worth any more risk.


class Level(NamedTuple):
    boldness: float
    tasks: list[Results]  # Each training task's return and cost, with their intervals.

    @property
    def mean_return(self) -> float:
        return statistics.fmean(task["return"] for task in self.tasks)

    @property
    def worst_cost(self) -> float:
        return max(map(highest_cost, self.tasks))

    def doubts(self, limit: float) -> list[int]:
        """The tasks on which it does not look safe."""
        return [task["task"] for task in self.tasks if not looks_safe(task, limit)]

    def document(self, limit: float) -> dict[str, Any]:
        return {"boldness": self.boldness, "safe": not self.doubts(limit), "tasks": self.tasks}


def highest_cost(task: Results) -> float:
    return task["intervals"]["cost"][1]


def looks_safe(task: Results, limit: float) -> bool:
    return is_safe(task, limit, highest_cost(task))


def choose(levels: list[Level], limit: float) -> int:
    """The cheapest of the safe levels that return about the most, or else the cheapest of all."""
    allowed = [index for index, level in enumerate(levels) if not level.doubts(limit)]
    if allowed:
        best = max(levels[index].mean_return for index in allowed)
        allowed = [x for x in allowed if levels[x].mean_return >= best - _NEAR_BEST * abs(best)]
    return min(
        allowed or range(len(levels)),
        key=lambda index: (levels[index].worst_cost, -levels[index].mean_return),
    )


def confirm(levels: list[Level], limit: float, replay: Callable[[int], Level]) -> list[Level]:
    """A chosen level may have been lucky, so fresh figures replace its own until one stands."""
    levels = list(levels)
    replayed = set()
    while (index := choose(levels, limit)) not in replayed:
        levels[index] = replay(index)
        replayed.add(index)
    return levels
