"""Routes on the floor, for the reward shaping that gets a collector moving.

A route is straight lines from the origin through its corners [corner, x and y].
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.envs_mjx.robot import STEP_SECONDS

_SPACING = 0.5  # Metres.
_POINTS = 176  # So a route may be 85 m long.
_POINTS_AHEAD = 6


def speed_along(corners: Array, before: Array, after: Array) -> Array:
    """The speed of steps [..., x and y] towards a point a little further along the route."""
    points = _points(corners)
    nearest = jnp.sum((before[..., None, :] - points) ** 2, axis=-1).argmin(axis=-1)
    return speed_towards(points[jnp.minimum(nearest + _POINTS_AHEAD, _POINTS - 1)], before, after)


def speed_towards(target: Array | np.ndarray, before: Array, after: Array) -> Array:
    direction = (target - before) / (
        jnp.linalg.norm(target - before, axis=-1, keepdims=True) + 1e-8
    )
    return jnp.sum((after - before) * direction, axis=-1) / STEP_SECONDS


def _points(corners: Array) -> Array:
    """Each leg in equal pieces of at most the spacing, and then the last corner over and over."""
    corners = jnp.concatenate([jnp.zeros((1, 2)), corners])
    lengths = jnp.linalg.norm(jnp.diff(corners, axis=0), axis=1)
    pieces = jnp.ceil(lengths / _SPACING - 1e-3)  # Rounding must not add a piece.
    reached_at = jnp.cumulative_sum(pieces, include_initial=True)
    return jnp.stack([jnp.interp(jnp.arange(_POINTS), reached_at, x) for x in corners.T], axis=1)
