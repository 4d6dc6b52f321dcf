"""Routes on the floor, which lead a collector out of standing still."""

import itertools
import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.envs_mjx.spec import STEP_SECONDS

_SPACING = 0.5  # Metres.
_POINTS_AHEAD = 6


class Route(NamedTuple):
    points: np.ndarray  # [point, x and y]

    @classmethod
    def through(cls, *corners: tuple[float, float]) -> Self:
        """Straight lines from the origin through the corners."""
        legs = [
            np.linspace(start, end, math.ceil(math.dist(start, end) / _SPACING), endpoint=False)
            for start, end in itertools.pairwise([(0, 0), *corners])
        ]
        return cls(np.concatenate([*legs, corners[-1:]]))

    def mirrored(self) -> "Route":
        return Route(self.points * [1, -1])

    def turned(self, degrees: float) -> "Route":
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        return Route(self.points @ [[cos, sin], [-sin, cos]])

    def speed(self, before: Array, after: Array) -> Array:
        """The speed of steps [..., x and y] towards a point a little further along the route."""
        points = jnp.asarray(self.points)
        nearest = jnp.sum((before[..., None, :] - points) ** 2, axis=-1).argmin(axis=-1)
        return speed_towards(
            points[jnp.minimum(nearest + _POINTS_AHEAD, len(points) - 1)], before, after
        )


def speed_towards(target: Array | np.ndarray, before: Array, after: Array) -> Array:
    direction = (target - before) / (
        jnp.linalg.norm(target - before, axis=-1, keepdims=True) + 1e-8
    )
    return jnp.sum((after - before) * direction, axis=-1) / STEP_SECONDS
