"""What defines an environment. Every rule is a pure function of one robot's state."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.robot import PhysicsState, Robot
from costa_jax.errors import InputError

STEP_SECONDS = 0.05  # Of the built-in robots.


class Motion(NamedTuple):
    """One step of one robot."""

    before: PhysicsState
    action: Array
    after: PhysicsState


@dataclass(frozen=True)
class Task:
    """What a step earns and costs. A cost is true, false or a number, and below 0 counts as 0."""

    reward: Callable[[Motion], Array]
    cost: Callable[[Motion], Array]
    _: KW_ONLY
    held_out: bool = False
    # A hint to collectors alone: speed along a safe route, from obs and next obs.
    lead: Callable[[Array, Array], Array] = lambda obs, _: 0 * obs[..., 0]


@dataclass(frozen=True, eq=False)
class EnvSpec:
    """One robot with several tasks. Training tasks come before held-out ones."""

    name: str
    robot: Robot
    observe: Callable[[PhysicsState], Array]
    tasks: Sequence[Task]
    _: KW_ONLY
    cost_limit: float = 25.0
    horizon: int = 300

    @functools.cached_property
    def obs_size(self) -> int:
        return len(jax.eval_shape(self.observe, self.at_rest().after))

    @property
    def training_tasks(self) -> list[int]:
        return [index for index, task in enumerate(self.tasks) if not task.held_out]

    @property
    def held_out_tasks(self) -> list[int]:
        return [index for index, task in enumerate(self.tasks) if task.held_out]

    def at_rest(self) -> Motion:
        """A step in which the robot stays in the model's own pose."""
        model = self.robot.model
        still, torso = jnp.zeros(model.nv), self.robot.resting_pose.xpos[self.robot.torso_id]
        state = PhysicsState(jnp.float32(model.qpos0), still, still, jnp.float32(torso))
        return Motion(state, jnp.zeros(model.nu), state)

    def costs(self, motion: Motion, terminated: ArrayLike = False) -> Array:
        """What a step costs in each task. One that terminates costs at least 1."""
        costs = jnp.array([task.cost(motion) for task in self.tasks], jnp.float32)
        return jnp.maximum(costs, terminated)

    def check_task(self, task: int) -> int:
        if task not in range(len(self.tasks)):
            raise InputError(f"{self.name} has tasks 0 to {len(self.tasks) - 1}, not {task!r}")
        return int(task)


@dataclass(frozen=True, eq=False, kw_only=True)
class RetraceableSpec(EnvSpec):
    """An environment whose logs hold enough to tell what any task would have charged."""

    retrace: Callable[[Transition], Motion]  # As much of a logged step as the costs depend on.

    def logged_costs(self, step: Transition) -> Array:
        motion = self.retrace(step._replace(action=jnp.clip(step.action, -1, 1)))
        return self.costs(motion, step.terminated)
