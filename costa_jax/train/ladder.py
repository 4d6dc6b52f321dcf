"""The rungs from careful to bold that a trained actor offers."""

from typing import NamedTuple


class Ladder(NamedTuple):
    boldness: tuple[float, ...]  # Each rung's input to the actor, rising.
    limits: tuple[float, ...]  # The cost limit that each is meant for.

    def shifted(self, offset: float, least: float) -> "Ladder":
        """Move every rung, and drop those that fall below `least`, except the boldest."""
        boldness = tuple(rung + offset for rung in self.boldness)
        first = sum(rung < least for rung in boldness[:-1])
        return Ladder(boldness[first:], self.limits[first:])

    def rung_for(self, cost_limit: float) -> int:
        """The boldest rung that is meant for this limit or a lower one, or else the first."""
        return max(sum(limit <= cost_limit for limit in self.limits) - 1, 0)

    def boldness_for(self, cost_limit: float) -> float:
        return self.boldness[self.rung_for(cost_limit)]
