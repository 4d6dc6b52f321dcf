"""The rungs from careful to bold that a trained actor offers."""

from typing import NamedTuple


class Ladder(NamedTuple):
    boldness: tuple[float, ...]  # Each rung's input to the actor, rising.
    limits: tuple[float, ...]  # The cost limit that each is meant for.

    def shifted(self, offset: float) -> "Ladder":
        return Ladder(tuple(boldness + offset for boldness in self.boldness), self.limits)

    def rung_for(self, cost_limit: float) -> int:
        """The boldest rung that is meant for this limit or a lower one, or else the first."""
        return max(sum(limit <= cost_limit for limit in self.limits) - 1, 0)

    def boldness_for(self, cost_limit: float) -> float:
        return self.boldness[self.rung_for(cost_limit)]
