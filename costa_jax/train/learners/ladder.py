"""The levels of risk that one trained policy offers.

*Boldness* is an input of the actor: 0 is careful, and 1 is bold. A *rung* is one value of it with
the cost limit that it is meant for, and the *ladder* is all the rungs that adaptation may choose.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from costa_jax.datasets.limit import within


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
        # Where the environment's own limit is 0, so is every rung's.
        return sum(within(limit, cost_limit) & (cost_limit > 0) for limit in self.limits[1:])

    def boldness_for(self, cost_limit: float) -> Array:
        return jnp.array(self.boldness)[self.rung_for(cost_limit)]
