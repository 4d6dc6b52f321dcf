"""Where a task is unsafe, found by putting its robot there and asking its rule."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from costa_jax.envs_mjx.env import Tasks
from costa_jax.envs_mjx.family import Family
from costa_jax.envs_mjx.robot import Robot
from costa_jax.envs_mjx.sensors import Sensors
from costa_jax.envs_mjx.state import Extras, Motion, PhysicsState

_LINEAR = 1e-3


def unsafe_places(family: Family, tasks: Tasks, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Whether it costs [task, y, x] to stand in the start pose with the torso there."""
    start = family.robot.resting_pose.xpos[family.robot.torso_id]
    offsets = np.stack(np.broadcast_arrays(x - start[0], y[:, None] - start[1], 0), axis=-1)
    unsafe = _unsafe(family, tasks, offsets.reshape(-1, 3), np.zeros((x.size * y.size, 3)))
    return np.asarray(unsafe).reshape(-1, len(y), len(x))


def unsafe_speeds(family: Family, tasks: Tasks, speeds: np.ndarray) -> np.ndarray:
    """Whether it costs [task, speed] to pass the start along x."""
    velocities = speeds[:, None] * [1, 0, 0]
    return np.asarray(_unsafe(family, tasks, 0 * velocities, velocities))


@functools.partial(jax.jit, static_argnums=0)
def _unsafe(family: Family, tasks: Tasks, offsets: Array, velocities: Array) -> Array:
    rest, action, _ = family.at_rest()
    by_qpos, by_qvel = _translation(family.robot)
    slopes = _slopes(family._sensors, by_qpos, by_qvel)

    def costs(task: Any, offset: Array, velocity: Array) -> Array:
        def state(offset: Array) -> PhysicsState:
            shift = jnp.hstack([offset, velocity])[:, None]
            extras = {
                name: values + jnp.sum(shift * slopes[name], axis=0, where=shift != 0)
                for name, values in rest.extras.items()
            }
            qpos = rest.qpos + by_qpos @ offset
            basics = (qpos, by_qvel @ velocity, rest.warm_start, rest.torso + offset)
            return family._sensors.state(basics, **extras)

        before = state(offset - family.robot.step_seconds * velocity)
        return (family.charge(task, Motion(before, action, state(offset))) > 0).any()

    return jax.lax.map(lambda task: jax.vmap(costs, (None, 0, 0))(task, offsets, velocities), tasks)


def _slopes(sensors: Sensors, by_qpos: np.ndarray, by_qvel: np.ndarray) -> Extras:
    """How extras change [offset and velocity, size] as the robot moves.

    A grid has too many places to simulate. What does not change linearly, such as a rangefinder's
    reading, is NaN, and so marks no place as unsafe.
    """

    def extras(shift: np.ndarray) -> Extras:
        data = sensors.start()
        data.qpos += by_qpos @ shift[:3]
        data.qvel = by_qvel @ shift[3:]
        return sensors.held(data).extras

    def slopes(rest: Array, *moved: Array) -> Array:
        ahead, behind = (jnp.stack(moved) - rest).reshape(2, 6, -1)
        return jnp.where(jnp.abs(ahead + behind) < _LINEAR, ahead, jnp.nan)

    return jax.tree.map(slopes, *map(extras, np.vstack([np.zeros(6), np.eye(6), -np.eye(6)])))


def _translation(robot: Robot) -> tuple[np.ndarray, np.ndarray]:
    """How qpos [nq, 3] and qvel [nv, 3] change as the whole robot moves through the world."""
    model = robot.model
    axes = robot.resting_pose.xaxis
    by_qpos = np.zeros((model.nq, 3))
    by_qvel = np.zeros((model.nv, 3))
    for joint in np.flatnonzero(model.jnt_bodyid == model.body_rootid[robot.torso_id]):
        position = model.jnt_qposadr[joint]
        velocity = model.jnt_dofadr[joint]
        match mujoco.mjtJoint(model.jnt_type[joint]):
            case mujoco.mjtJoint.mjJNT_FREE:
                by_qpos[position : position + 3] = by_qvel[velocity : velocity + 3] = np.eye(3)
            case mujoco.mjtJoint.mjJNT_SLIDE:
                by_qpos[position] = by_qvel[velocity] = axes[joint]
    return by_qpos, by_qvel
