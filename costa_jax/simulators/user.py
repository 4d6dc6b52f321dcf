"""What a job asks of a user's simulator, whether it steps in processes or on the device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array
from PIL import Image

from costa_jax.datasets.limit import Limit
from costa_jax.envs_mjx.env import Env, Spec, Tasks
from costa_jax.errors import InputError
from costa_jax.trees import PyTree

Bounds = tuple[tuple[float, ...], ...]  # What the actions -1 and 1 are: [2, action].


class UserSimulator:
    """It has a `Family`'s attributes. A task is its number in a list of keywords."""

    sample = None
    retrace = None
    keywords: list[dict[str, Any]]  # Each task's, as JSON.
    obs_size: int
    action_range: np.ndarray  # [2, action]
    action_choices: list[float] | None  # Of a discrete action, which a policy gives as a one-hot.
    step_seconds: float
    horizon: int

    def __init__(self, spec: Any) -> None:
        self.name: str = spec.name
        self.cost_limit = spec.cost_limit
        if spec.cost_window is not None:
            self.cost_limit = Limit.of(spec.cost_limit).within_any(spec.cost_window)
        self.tasks = self.training_tasks = list(range(len(spec.tasks)))
        self.held_out = self.held_out_tasks = [
            len(spec.tasks) + x for x in range(len(spec.held_out))
        ]

    @property
    def action_size(self) -> int:
        return self.action_range.shape[1]

    @property
    def env_class(self) -> Any:
        raise NotImplementedError

    def set_horizon(self, horizon: int | None) -> None:
        if not horizon:
            raise InputError(f"{self.name} has no time limit of its own; set horizon=")
        if horizon < (window := Limit.of(self.cost_limit).window or 0):
            raise InputError(f"{self.name}'s horizon is shorter than its cost_window of {window}")
        self.horizon = int(horizon)

    def stack(self, tasks: Sequence[int]) -> Tasks:
        return np.array(tasks, np.int32)

    def lead(self, task: PyTree, obs: Array, next_obs: Array) -> Array:
        return 0 * obs[..., 0]

    def close(self) -> None:
        """Give back whatever it holds."""


class UserEnv(Env):
    """`bounds` are a policy's, if its logs had another action range than the simulator has.

    Any `origin` is subtracted from observations before they become float32.
    """

    backend: str
    tells = frozenset({"cost"})

    def __init__(
        self,
        simulator: Any,
        filmed: bool = False,
        horizon: int | None = None,
        bounds: Bounds | None = None,
        renders: bool = False,
        origin: tuple[float, ...] = (),
    ) -> None:
        self.family = simulator
        self.filmed = filmed
        self.step_seconds = simulator.step_seconds
        self._renders = renders
        self._origin = origin
        low, high = bounds or map(tuple, simulator.action_range.tolist())
        self._bounds = low, high
        self.spec = Spec(
            simulator.name,
            horizon or simulator.horizon,
            (simulator.obs_size,),
            simulator.action_size,
            bounds=self._bounds,
            tasks=len(simulator.keywords),
            cost_limit=simulator.cost_limit,
        )

    def rendering(self) -> "UserEnv":
        """A twin that can give `pictures`."""
        return type(self)(self.family, False, None, self._bounds, True, self._origin)

    def pictures(self, state: PyTree) -> list[Image.Image]:
        """A picture of each row."""
        raise NotImplementedError

    def draw(self, state: PyTree) -> Image.Image:
        return self.pictures(state)[0]
