"""One task of an environment behind Gymnasium's interface."""

from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from costa_jax.config.schema import Backend
from costa_jax.envs_mjx.sketch import HEIGHT, WIDTH
from costa_jax.errors import InputError
from costa_jax.simulators.registry import get_family
from costa_jax.simulators.single_robot import Facts, SingleRobot, State

_MOST_PIXELS = 8192  # A side.


class SafeEnv(gymnasium.Env):
    """Each step's cost is `info["cost"]`, and an episode is safe within `cost_limit`.

    With several costs, both are dictionaries. A copy or a pickle resumes in mid-episode.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        name: str,
        task: int = 0,
        backend: Backend = "native",
        render_mode: str | None = None,
        *,
        horizon: int | None = None,
        width: int = WIDTH,
        height: int = HEIGHT,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"{name} renders to rgb_array alone, not to {render_mode}")
        if horizon is not None and horizon < 1:
            raise InputError(f"the horizon must be at least 1, not {horizon}")
        if not all(1 <= side <= _MOST_PIXELS for side in (width, height)):
            raise InputError(f"width and height must be from 1 to {_MOST_PIXELS}")
        self._robot = SingleRobot(get_family(name), backend)
        self._facts: Facts = self._robot.call("facts")
        spec = self._facts.spec
        self.task = spec.check_task(task)
        self.cost_limit = spec.cost_limit
        self.horizon = horizon or spec.horizon
        self.dt = self._facts.step_seconds
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": max(round(1 / self.dt), 1)}
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (spec.obs_size,))
        self.action_space = gymnasium.spaces.Box(-1, 1, (spec.action_size,))
        self._size = (int(width), int(height))
        self._state: State | None = None
        self._time = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. The info has a step's keys, which Minari's `DataCollector` needs."""
        super().reset(seed=seed)
        start = self.np_random.integers(2**32, dtype=np.uint32)
        self._state, obs = self._robot.call("reset", start, self._task)
        self._time = 0
        return obs, self._info(np.zeros(self._facts.spec.limit.shape), np.array(False))

    def set_state(self, qpos: ArrayLike, qvel: ArrayLike) -> np.ndarray:
        """Move the robot, and return the observation there."""
        qpos = _vector("qpos", qpos, self._facts.positions)
        qvel = _vector("qvel", qvel, self._facts.velocities)
        self._state, obs = self._robot.call("place", qpos, qvel, self._task)
        return obs

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        action = _vector("the action", action, self._facts.spec.action_size)
        (self._state, obs), outcome = self._robot.call("step", self._started, action, self._task)
        reward, cost, terminated, failed = outcome
        self._time += 1
        truncated = self._time >= self.horizon and not terminated
        return obs, float(reward), bool(terminated), truncated, self._info(cost, failed)

    def render(self) -> np.ndarray | None:
        """A sketch [height, width, 3], which needs no display and no OpenGL."""
        return self._robot.call("draw", self._started, self._size) if self.render_mode else None

    @property
    def _task(self) -> int:
        return self._facts.spec.check_task(self.task)

    @property
    def _started(self) -> State:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("call reset first")
        return self._state

    def _info(self, cost: np.ndarray, failed: np.ndarray) -> dict[str, Any]:
        names = self._facts.spec.limit.names
        costs = dict(zip(names, cost.tolist(), strict=True)) if names else cost.item()
        return {"cost": costs, "physics_failed": failed.item()}


def _vector(name: str, values: ArrayLike, size: int) -> np.ndarray:
    vector = np.asarray(values, np.float32)
    if vector.shape != (size,):
        raise InputError(f"{name} must have shape ({size},), not {vector.shape}")
    return vector
