"""The rover's ponds as a family, from which `--tasks` draws any number. Its load varies too."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from rover import ROBOT, eastward, observe

from costa_jax import Family, Motion


class Pond(NamedTuple):
    centre: Any  # x and y
    radius: Any
    load: Any  # A factor on the rover's mass.


def is_wet(task: Pond, motion: Motion) -> Array:
    return jnp.linalg.norm(motion.after.torso[:2] - task.centre) < task.radius


def sample(key: Array) -> Pond:
    low, high = jnp.array([(5, 7), (-3, 3), (2, 3.5), (0.8, 1.5)]).T
    x, y, radius, load = jax.random.uniform(key, (4,), float, low, high)
    return Pond(jnp.array([x, y]), radius, load)


PONDS = Family(
    "ponds",
    ROBOT,
    observe,
    reward=lambda task, motion: eastward(motion),
    cost=is_wet,
    sample=sample,
    model=lambda task: {"body_mass": task.load * ROBOT.model.body_mass},
    cost_limit=5,
    horizon=100,
)
