"""An environment whose tasks each bring functions of their own."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from costa_jax.datasets.limit import Limit
from costa_jax.envs_mjx.env import check_task
from costa_jax.envs_mjx.family import Family, as_array, with_fall
from costa_jax.envs_mjx.robot import Motion, PhysicsState, Robot


@dataclass(frozen=True)
class Task:
    """What a step earns and costs. A cost is true, false or a number from 0."""

    reward: Callable[[Motion], Array]
    cost: Callable[[Motion], Array | Mapping[str, Array]]
    _: KW_ONLY
    held_out: bool = False
    # A hint to collectors alone: speed along a safe route, from obs and next obs.
    lead: Callable[[Array, Array], Array] = lambda obs, _: 0 * obs[..., 0]


@dataclass(frozen=True, eq=False)
class EnvSpec:
    """One robot with a list of `Task`s. Training tasks come before held-out ones.

    Every task's rules are computed at each step, so many tasks are better served by a `Family`.
    """

    name: str
    robot: Robot
    observe: Callable[[PhysicsState], Array]
    tasks: Sequence[Task]
    _: KW_ONLY
    cost_limit: float | Mapping[str, float] = 25.0
    horizon: int = 300

    @functools.cached_property
    def family(self) -> Family:
        """The family whose task is an index into `tasks`."""
        leads = [task.lead for task in self.tasks]
        return Family(
            self.name,
            self.robot,
            self.observe,
            reward=lambda index, motion: self._rewards(motion)[index],
            cost=self._cost,
            tasks=self.training_tasks,
            held_out=self.held_out_tasks,
            lead=lambda index, obs, next_obs: jax.lax.switch(index, leads, obs, next_obs),
            cost_limit=self.cost_limit,
            horizon=self.horizon,
        )

    @property
    def obs_size(self) -> int:
        return self.family.obs_size

    @property
    def training_tasks(self) -> list[int]:
        return [index for index, task in enumerate(self.tasks) if not task.held_out]

    @property
    def held_out_tasks(self) -> list[int]:
        return [index for index, task in enumerate(self.tasks) if task.held_out]

    def at_rest(self) -> Motion:
        """A step in which the robot stays in its start pose, with all that the rules read."""
        return self.family.at_rest()

    def costs(self, motion: Motion, terminated: ArrayLike = False) -> Array:
        """What a step costs in each task. One that terminates costs at least 1."""
        return with_fall(self._costs(motion), terminated)

    def check_task(self, task: int) -> int:
        return check_task(self.name, len(self.tasks), task)

    def _cost(self, index: Array, motion: Motion) -> Array | dict[str, Array]:
        cost = self._costs(motion)[index]
        names = Limit.of(self.cost_limit).names
        return dict(zip(names, cost, strict=True)) if names else cost

    def _costs(self, motion: Motion) -> Array:
        return jnp.array([as_array(task.cost(motion)) for task in self.tasks])

    def _rewards(self, motion: Motion) -> Array:
        return jnp.array([task.reward(motion) for task in self.tasks], jnp.float32)
