"""Where a task is unsafe, found by putting its robot there and asking its rule."""

import functools

import jax
import mujoco
import numpy as np
from jax import Array

from costa_jax.envs_mjx.robot import PhysicsState, Robot
from costa_jax.envs_mjx.spec import EnvSpec, Motion


def unsafe_places(spec: EnvSpec, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Whether it costs [task, y, x] to stand in the model's own pose with the torso there."""
    start = spec.robot.resting_pose.xpos[spec.robot.torso_id]
    offsets = np.stack(np.broadcast_arrays(x - start[0], y[:, None] - start[1], 0), axis=-1)
    unsafe = _costs(spec, offsets.reshape(-1, 3), np.zeros((x.size * y.size, 3)))
    return np.asarray(unsafe > 0).reshape(-1, len(y), len(x))


def unsafe_speeds(spec: EnvSpec, speeds: np.ndarray) -> np.ndarray:
    """Whether it costs [task, speed] to pass the start along x."""
    velocities = speeds[:, None] * [1, 0, 0]
    return np.asarray(_costs(spec, 0 * velocities, velocities) > 0)


@functools.partial(jax.jit, static_argnums=0)
def _costs(spec: EnvSpec, offsets: Array, velocities: Array) -> Array:
    (rest, action, _), (by_qpos, by_qvel) = spec.at_rest(), _translation(spec.robot)

    def cost(offset: Array, velocity: Array) -> Array:
        def state(offset: Array) -> PhysicsState:
            qpos, qvel = rest.qpos + by_qpos @ offset, by_qvel @ velocity
            return PhysicsState(qpos, qvel, rest.warm_start, rest.torso + offset)

        before = state(offset - spec.robot.step_seconds * velocity)
        return spec.costs(Motion(before, action, state(offset)))

    return jax.vmap(cost, out_axes=1)(offsets, velocities)


def _translation(robot: Robot) -> tuple[np.ndarray, np.ndarray]:
    """How qpos [nq, 3] and qvel [nv, 3] change as the whole robot moves through the world."""
    model, axes = robot.model, robot.resting_pose.xaxis
    by_qpos, by_qvel = np.zeros((model.nq, 3)), np.zeros((model.nv, 3))
    for joint in np.flatnonzero(model.jnt_bodyid == model.body_rootid[robot.torso_id]):
        position, velocity = model.jnt_qposadr[joint], model.jnt_dofadr[joint]
        match mujoco.mjtJoint(model.jnt_type[joint]):
            case mujoco.mjtJoint.mjJNT_FREE:
                by_qpos[position : position + 3] = by_qvel[velocity : velocity + 3] = np.eye(3)
            case mujoco.mjtJoint.mjJNT_SLIDE:
                by_qpos[position] = by_qvel[velocity] = axes[joint]
    return by_qpos, by_qvel
