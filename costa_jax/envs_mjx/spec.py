"""What defines an environment. Every rule is a pure function of one robot's state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError

SUBSTEPS = 5
STEP_SECONDS = 0.05


class PhysicsState(NamedTuple):
    qpos: Array
    qvel: Array
    warm_start: Array  # The solver's last acceleration.
    torso: Array  # As the engine leaves it after the last substep, with no extra forward pass.


class Motion(NamedTuple):
    """One step of one robot."""

    before: PhysicsState
    action: Array
    after: PhysicsState


@dataclass(frozen=True)
class Robot:
    model_file: str  # Among Gymnasium's MuJoCo assets.
    action_size: int
    has_fallen: Callable[[PhysicsState], Array]


@dataclass(frozen=True)
class Task:
    """`lead` is a hint to collectors alone: speed along a safe route, from obs and next obs."""

    reward: Callable[[Motion], Array]
    is_unsafe: Callable[[Motion], Array]
    held_out: bool = False
    lead: Callable[[Array, Array], Array] = lambda obs, _: 0 * obs[..., 0]


@dataclass(frozen=True)
class EnvSpec:
    """One robot with several tasks. Training tasks come before held-out ones."""

    name: str
    robot: Robot
    observe: Callable[[PhysicsState], Array]
    retrace: Callable[[Transition], Motion]  # As much of a logged step as the costs depend on.
    obs_size: int
    tasks: tuple[Task, ...]
    cost_limit: float = 25.0
    horizon: int = 300

    @property
    def training_tasks(self) -> list[int]:
        return [index for index, task in enumerate(self.tasks) if not task.held_out]

    @property
    def held_out_tasks(self) -> list[int]:
        return [index for index, task in enumerate(self.tasks) if task.held_out]

    def costs(self, step: Transition) -> Array:
        """What one logged step would have cost in each task."""
        motion = self.retrace(step._replace(action=jnp.clip(step.action, -1, 1)))
        unsafe = jnp.stack([task.is_unsafe(motion) for task in self.tasks])
        return (unsafe | step.terminated).astype(jnp.float32)

    def check_task(self, task: int) -> int:
        if task not in range(len(self.tasks)):
            raise InputError(f"{self.name} has tasks 0 to {len(self.tasks) - 1}, not {task!r}")
        return int(task)
