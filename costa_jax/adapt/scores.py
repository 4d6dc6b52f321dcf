"""What is kept of simulated episodes, to judge them by."""

from typing import NamedTuple, Self

import jax.numpy as jnp

from costa_jax.datasets.limit import columns
from costa_jax.datasets.transition import AnyArray
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.verdict import Ending


class Scores(NamedTuple):
    """One entry per episode."""

    returns: AnyArray
    costs: AnyArray  # With a further axis if there are several.
    lengths: AnyArray
    failed: AnyArray  # The simulation blew up.
    terminated: AnyArray
    last_cost: AnyArray  # The cost of the step that terminated the episode, or 0.

    @classmethod
    def of(cls, episodes: Episodes) -> Self:
        ends = episodes.steps.terminated & episodes.valid
        last_cost = jnp.sum(columns(episodes.steps).sum(axis=-1), axis=-1, where=ends)
        sums = episodes.returns, episodes.costs, episodes.valid.sum(axis=-1)
        return cls(*sums, episodes.failed, ends.any(axis=-1), last_cost)

    def crashed(self, ending: Ending) -> AnyArray:
        """An episode that blew up might have gone on to any cost, so it counts too."""
        return self.failed | (self.terminated & ending.is_crash(self.lengths, self.last_cost))
