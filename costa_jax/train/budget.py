"""The remaining cost budget, as one more feature of the state."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def in_limits(cost: Array, limit: ArrayLike) -> Array:
    """A cost as a share of the limit, or itself at a limit of 0."""
    return cost / jnp.where(limit == 0, 1, limit)


class Budget(NamedTuple):
    limit: float  # What an episode starts with.
    unit: float  # The limit that training used.

    def append(self, obs: Array, spent: ArrayLike) -> Array:
        """Clipped, since training sees no more than one unit, and overspending has no bound."""
        share = jnp.clip(in_limits(self.limit - jnp.asarray(spent), self.unit), -1, 1)
        return jnp.concatenate([obs, jnp.broadcast_to(share, obs.shape[:-1])[..., None]], axis=-1)
