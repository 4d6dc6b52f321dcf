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
    """One task of an `EnvSpec`. Its functions are traced by JAX.

    Attributes:
        reward: `reward(motion)` gives a number.
        cost: `cost(motion)` gives a boolean or a number from 0, or a dictionary of several.
        held_out: Whether it is left out of training.
        lead: `lead(obs, next_obs)` gives a shaping reward [...], for data collection alone.
    """

    reward: Callable[[Motion], Array]
    cost: Callable[[Motion], Array | Mapping[str, Array]]
    _: KW_ONLY
    held_out: bool = False
    lead: Callable[[Array, Array], Array] = lambda obs, _: 0 * obs[..., 0]


@dataclass(frozen=True, eq=False)
class EnvSpec:
    """One robot with a list of tasks, each of which has functions of its own.

    Every task's reward and cost are computed at each step, so for many tasks use a `Family`.

    Attributes:
        name: The environment's name.
        robot: The robot.
        observe: `observe(state)` gives the observation [obs].
        tasks: The `Task`s, with the training tasks before the held-out ones.
        cost_limit: An episode's cost limit, or a dictionary of limits for several costs.
        horizon: The most steps in an episode.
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
        """The length of an observation."""
        return self.family.obs_size

    @property
    def training_tasks(self) -> list[int]:
        """The numbers of the training tasks."""
        return [index for index, task in enumerate(self.tasks) if not task.held_out]

    @property
    def held_out_tasks(self) -> list[int]:
        """The numbers of the held-out tasks."""
        return [index for index, task in enumerate(self.tasks) if task.held_out]

    def at_rest(self) -> Motion:
        """A step in which the robot stays in its start pose, with every sensor that is read."""
        return self.family.at_rest()

    def costs(self, motion: Motion, terminated: ArrayLike = False) -> Array:
        """The cost [task] of a `motion` in each task. If it `terminated`, that is at least 1."""
        return with_fall(self._costs(motion), terminated)

    def check_task(self, task: int) -> int:
        """The number `task`, or an `InputError` if there is no such task."""
        return check_task(self.name, len(self.tasks), task)

    def _cost(self, index: Array, motion: Motion) -> Array | dict[str, Array]:
        cost = self._costs(motion)[index]
        names = Limit.of(self.cost_limit).names
        return dict(zip(names, cost, strict=True)) if names else cost

    def _costs(self, motion: Motion) -> Array:
        return jnp.array([as_array(task.cost(motion)) for task in self.tasks])

    def _rewards(self, motion: Motion) -> Array:
        return jnp.array([task.reward(motion) for task in self.tasks], jnp.float32)
