"""The remaining cost budget, as one more feature of the state."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from costa_jax.datasets.limit import in_limits


class Budget(NamedTuple):
    limit: float  # What an episode starts with.
    unit: float  # The limit that training used.

    def append(self, obs: Array, spent: ArrayLike) -> Array:
        """Clipped, since training sees no more than one unit, and overspending has no bound."""
        share = jnp.clip(in_limits(self.limit - jnp.asarray(spent), self.unit), -1, 1)
        return jnp.concatenate([obs, jnp.broadcast_to(share, obs.shape[:-1])[..., None]], axis=-1)
