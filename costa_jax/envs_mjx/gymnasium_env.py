"""One task of an environment behind Gymnasium's interface."""

import functools
from typing import Any, ClassVar

import gymnasium
import jax
import numpy as np
from numpy.typing import ArrayLike

from costa_jax.config.schema import Backend
from costa_jax.envs_mjx.registry import make_robot_env
from costa_jax.envs_mjx.robot import PhysicsState
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.errors import InputError

_ONE = np.array([True])
_compile = functools.partial(jax.jit, static_argnums=0)
_observe = _compile(RobotEnv.observe)
_step = _compile(lambda env, state, action, task: env.step(state, action, env.tasks(task), _ONE))
_place = _compile(lambda env, qpos, qvel: env.physics.place(qpos, qvel))
_reset = _compile(lambda env, seed: env.reset(jax.random.key(seed)[None]))


class SafeEnv(gymnasium.Env):
    """Each step's cost is `info["cost"]`, and an episode is safe within `cost_limit`."""

    metadata: ClassVar = {"render_modes": []}  # type: ignore[misc]

    def __init__(
        self, name: str, task: int = 0, backend: Backend = "native", render_mode: None = None
    ) -> None:
        if render_mode is not None:
            raise InputError(f"{name} does not render; leave out render_mode")
        self._env = make_robot_env(name, backend)
        spec = self._env.spec
        self.task = spec.check_task(task)
        self.cost_limit = spec.cost_limit
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (spec.obs_size,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (spec.action_size,))
        self._state: PhysicsState | None = None
        self._time = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = _reset(self._env, self.np_random.integers(2**32, dtype=np.uint32))
        self._time = 0
        return self._observation(), {}

    def set_state(self, qpos: ArrayLike, qvel: ArrayLike) -> np.ndarray:
        """Move the robot, and return the observation there."""
        model = self._env.model
        self._state = _place(self._env, _row("qpos", qpos, model.nq), _row("qvel", qvel, model.nv))
        return self._observation()

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call reset before step")
        action = _row("the action", action, self._env.model.nu)
        self._state, outcome = _step(self._env, self._state, action, np.array([self.task]))
        self._time += 1
        reward, cost, terminated, failed = (np.asarray(x)[0].tolist() for x in outcome[:4])
        truncated = self._time >= self._env.spec.horizon and not terminated
        info = {"cost": cost, "physics_failed": failed}
        return self._observation(), reward, terminated, truncated, info

    def _observation(self) -> np.ndarray:
        return np.array(_observe(self._env, self._state))[0]


def _row(name: str, values: ArrayLike, size: int) -> np.ndarray:
    row = np.asarray(values, np.float32)
    if row.shape != (size,):
        raise InputError(f"{name} must have shape ({size},), not {row.shape}")
    return row[None]
