"""Places where an episode was free of cost. Where costs go by place, any other may hold one."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from costa_jax.constraints.conditions import Units

_POINTS = 64
_LEEWAY = 0.15  # As a share of the spread of the place in the logs.


class Trail(NamedTuple):
    """With all at 0, nothing is astray."""

    picks: Array  # [quantity, 2]; they give a place, in leeways.
    points: Array  # [point, 2]

    @classmethod
    def none(cls, quantities: int) -> Self:
        return cls(jnp.zeros((quantities, 2)), jnp.zeros((_POINTS, 2)))

    @classmethod
    def of(cls, places: Array, units: Units, steps: Array, first: ArrayLike, last: Array) -> Self:
        """Along `steps` [row, quantity] from `first` to `last`. `places` marks two, or none."""
        place = jax.lax.top_k(jnp.float32(places), 2)[1]
        spread = jnp.sqrt(jnp.prod((units.spread / units.stride)[place])) * units.stride[place]
        picks = (np.c_[: steps.shape[1]] == place) * places.any() / (_LEEWAY * spread)
        rows = (first + np.linspace(0, 1, _POINTS) * (last - first)).astype(int)
        return cls(picks, steps[rows] @ picks)

    def astray(self, quantities: Array) -> Array:
        """How many leeways [row] some steps are beyond the first, from the nearest point."""
        east, north = jnp.split(quantities @ self.picks, 2, axis=1)  # XLA is slow to sum pairs.
        squares = (east - self.points[:, 0]) ** 2 + (north - self.points[:, 1]) ** 2
        return jnp.maximum(jnp.sqrt(squares.min(axis=-1)) - 1, 0)
