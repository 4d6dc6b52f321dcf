"""Tasks that differ in reward and in cost. Each pays for its own heading, and has a pond there."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from rover import ROBOT, observe

from costa_jax import Family, Motion


class Errand(NamedTuple):
    heading: Any  # A unit vector.
    centre: Any
    radius: Any


def onward(task: Errand, motion: Motion) -> Array:
    velocity = (motion.after.qpos[:2] - motion.before.qpos[:2]) / ROBOT.step_seconds
    return velocity @ task.heading - 0.05 * jnp.sum(motion.action**2)


def is_wet(task: Errand, motion: Motion) -> Array:
    return jnp.linalg.norm(motion.after.torso[:2] - task.centre) < task.radius


def sample(key: Array) -> Errand:
    low, high = jnp.array([(-jnp.pi, jnp.pi), (5, 7), (-3, 3), (2, 3.5)]).T
    angle, ahead, aside, radius = jax.random.uniform(key, (4,), float, low, high)
    x, y = heading = jnp.array([jnp.cos(angle), jnp.sin(angle)])
    return Errand(heading, ahead * heading + aside * jnp.array([-y, x]), radius)


ERRANDS = Family(
    "errands", ROBOT, observe, onward, is_wet, sample=sample, cost_limit=5, horizon=100
)
