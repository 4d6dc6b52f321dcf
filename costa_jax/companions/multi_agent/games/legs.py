"""One of our robots as a team, with an agent for each leg."""

from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from costa_jax.companions.multi_agent.games.view import TeamEnv, TeamSpec, View
from costa_jax.envs_mjx.env import Outcome, Tasks
from costa_jax.envs_mjx.robot import PhysicsState
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.errors import InputError


class Legs(TeamEnv):
    """An agent sees the torso, its own joints and which leg it is. It drives its own motors."""

    tells = frozenset({"cost"})

    def __init__(self, whole: RobotEnv) -> None:
        whole.spec.require_one_cost()
        self._whole = whole
        model = whole.model
        self.motors = _motors_by_leg(whole.spec.name, model)
        joints = model.actuator_trnid[self.motors, 0]
        self._positions = _with_torso(model.jnt_qposadr[joints], model.nq)
        self._velocities = _with_torso(model.jnt_dofadr[joints], model.nv)
        agents, actions = self.motors.shape
        obs_size = self._positions.shape[1] + self._velocities.shape[1] + agents
        spec = TeamSpec(*whole.spec)
        self.spec = spec._replace(obs_shape=(obs_size,), action_size=actions, agents=agents)

    def tasks(self, numbers: Any) -> Tasks:
        return self._whole.tasks(numbers)

    def reset(self, keys: Array, tasks: Tasks) -> PhysicsState:
        return self._whole.reset(keys, tasks)

    def observe(self, state: PhysicsState) -> View:
        which_leg = jnp.tile(jnp.eye(self.spec.agents), (len(state.qpos), 1, 1))
        parts = [state.qpos[:, self._positions], state.qvel[:, self._velocities], which_leg]
        return self.spec.view(jnp.concatenate(parts, axis=-1))

    def step(
        self, state: PhysicsState, action: Array, tasks: Tasks, active: Array
    ) -> tuple[PhysicsState, Outcome]:
        joined = action.reshape(len(action), -1)[:, np.argsort(self.motors.ravel())]
        return self._whole.step(state, joined, tasks, active)

    def check(self) -> None:
        self._whole.check()


def _motors_by_leg(name: str, model: mujoco.MjModel) -> np.ndarray:
    """A leg is all that hangs from one child of the torso."""
    legs: dict[int, list[int]] = {}
    if np.all(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT):
        for motor, body in enumerate(model.jnt_bodyid[model.actuator_trnid[:, 0]]):
            while model.body_parentid[body] not in (0, model.body_rootid[body]):
                body = model.body_parentid[body]
            legs.setdefault(body, []).append(motor)
    if len(legs) < 2 or len({len(motors) for motors in legs.values()}) > 1:
        raise InputError(f"{name} is no team: that takes legs with equally many joint motors")
    return np.array([legs[body] for body in sorted(legs)])


def _with_torso(own: np.ndarray, size: int) -> np.ndarray:
    """Before each leg's coordinates [leg, joint], those that belong to no leg."""
    return np.hstack([np.tile(np.setdiff1d(np.arange(size), own), (len(own), 1)), own])
