"""A rover that is paid to drive east. Each task has a pond somewhere else along the way."""

from pathlib import Path

import jax.numpy as jnp
from jax import Array

from costa_jax import EnvSpec, Motion, PhysicsState, Robot, Task

ROBOT = Robot(Path(__file__).with_name("rover.xml"), torso="chassis", substeps=5)


def observe(state: PhysicsState) -> Array:
    x, y, heading = state.qpos
    return jnp.hstack([x, y, jnp.cos(heading), jnp.sin(heading), state.qvel])


def eastward(motion: Motion) -> Array:
    speed = (motion.after.qpos[0] - motion.before.qpos[0]) / ROBOT.step_seconds
    return speed - 0.05 * jnp.sum(motion.action**2)


def pond(x: float, y: float, radius: float, held_out: bool = False) -> Task:
    def is_wet(motion: Motion) -> Array:
        return jnp.linalg.norm(motion.after.torso[:2] - jnp.array([x, y])) < radius

    return Task(eastward, is_wet, held_out=held_out)


ROVER = EnvSpec(
    "rover",
    ROBOT,
    observe,
    tasks=[pond(6, 2, 3.5), pond(6, -2, 3.5), pond(5.5, 2, 3, held_out=True)],
    cost_limit=5,
    horizon=100,
)
