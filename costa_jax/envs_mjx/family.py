"""A family of tasks for one robot. A task is numbers, which its reward and cost take."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Tasks
from costa_jax.envs_mjx.robot import Motion, PhysicsState, Robot
from costa_jax.envs_mjx.sensors import Probe, Sensors
from costa_jax.envs_mjx.signs import never_negative
from costa_jax.trees import PyTree


@dataclass(frozen=True, eq=False)
class Family:
    """One robot, with one reward and one cost for all its tasks. A task is any pytree of numbers.

    Every function takes one robot, without a batch axis, and is traced by JAX.

    Attributes:
        name: The environment's name.
        robot: The robot.
        observe: `observe(state)` gives the observation [obs].
        reward: `reward(task, motion)` gives a number.
        cost: `cost(task, motion)` gives a boolean or a number from 0, or a dictionary of several.
        tasks: The fixed training tasks, which are used unless others are drawn.
        held_out: The fixed held-out tasks.
        sample: `sample(key)` draws a task.
        model: `model(task)` gives the arrays of the MuJoCo model that differ by task, by name.
        lead: `lead(task, obs, next_obs)` gives a shaping reward [...], for data collection alone.
        retrace: `retrace(step)` rebuilds the `Motion` of a logged step, as far as the cost reads
            it. The encoder test needs it.
        cost_limit: An episode's cost limit, or a dictionary of limits for several costs.
        horizon: The most steps in an episode.
    """

    name: str
    robot: Robot
    observe: Callable[[PhysicsState], Array]
    reward: Callable[[PyTree, Motion], ArrayLike]
    cost: Callable[[PyTree, Motion], ArrayLike | Mapping[str, ArrayLike]]
    _: KW_ONLY
    tasks: Sequence[PyTree] = ()
    held_out: Sequence[PyTree] = ()
    sample: Callable[[Array], PyTree] | None = None
    model: Callable[[PyTree], Mapping[str, ArrayLike]] = lambda task: {}
    lead: Callable[[PyTree, Array, Array], Array] = lambda task, obs, _: 0 * obs[..., 0]
    retrace: Callable[[Transition], Motion] | None = None
    cost_limit: float | Mapping[str, float] = 25.0
    horizon: int = 300
    action_choices = None  # A robot's actions are continuous.

    @functools.cached_property
    def obs_size(self) -> int:
        """The length of an observation."""
        return len(jax.eval_shape(self.observe, Probe(self.robot).motion.after))

    @functools.cached_property
    def _sensors(self) -> Sensors:
        """The sensors for whatever the family's functions read when they are traced."""

        def rules(task: PyTree, motion: Motion) -> None:
            self.observe(motion.after)
            self.robot.has_fallen(motion.after)
            self.reward(task, motion)
            self.cost(task, motion)

        probe = Probe(self.robot)
        jax.eval_shape(rules, self.task_shape, probe.motion)
        return Sensors(self.robot, probe.readings)

    @functools.cached_property
    def _may_charge_below_zero(self) -> bool:
        def cost(task: PyTree, motion: Motion) -> Array:
            return as_array(self.cost(task, motion))

        return not never_negative(cost, self.task_shape, self.at_rest())

    def at_rest(self) -> Motion:
        """A step in which the robot stays in its start pose, with every sensor that is read."""
        data = self._sensors.start()
        data.qvel = 0
        state = self._sensors.held(data)
        return Motion(state, jnp.zeros(self.robot.action_size), state)

    @property
    def action_size(self) -> int:
        """The length of an action."""
        return self.robot.action_size

    @property
    def action_range(self) -> np.ndarray:
        """The robot's controls [2, action] at the actions -1 and 1."""
        return np.asarray(self.robot.controls(np.array([[-1.0], [1.0]])))  # type: ignore[arg-type]

    @property
    def training_tasks(self) -> list[int]:
        """The numbers of the fixed training tasks."""
        return list(range(len(self.tasks)))

    @property
    def held_out_tasks(self) -> list[int]:
        """The numbers of the fixed held-out tasks, which follow the training tasks'."""
        return [len(self.tasks) + index for index in range(len(self.held_out))]

    @functools.cached_property
    def task_shape(self) -> PyTree:
        """The structure, shapes and types of one task."""
        if self.sample is not None:
            return jax.eval_shape(self.sample, jax.random.key(0))
        return jax.eval_shape(
            lambda: jax.tree.map(lambda *x: jnp.array(x)[0], *self.tasks, *self.held_out)
        )

    def stack(self, tasks: Sequence[PyTree]) -> Tasks:
        """A list of `tasks` as one pytree [task, ...] of NumPy arrays."""

        def column(shape: jax.ShapeDtypeStruct, *values: PyTree) -> np.ndarray:
            cast = np.array(values, shape.dtype)
            if cast.dtype.kind != "f" and not np.array_equal(cast, values):
                raise ValueError(f"`sample` gives {cast.dtype} where a fixed task needs a float")
            return cast.reshape(len(values), *shape.shape)

        return jax.tree.map(column, self.task_shape, *tasks)

    def charge(self, task: PyTree, motion: Motion, terminated: ArrayLike = False) -> Array:
        """The cost of a `motion` in a `task`. If it `terminated`, every cost is at least 1."""
        return with_fall(as_array(self.cost(task, motion)), terminated)

    def logged_cost(self, task: PyTree, step: Transition) -> Array:
        """What a `step` that was logged in any task would have cost in this `task`."""
        assert self.retrace is not None
        motion = self.retrace(step._replace(action=jnp.clip(step.action, -1, 1)))
        return self.charge(task, motion, step.terminated)


def with_fall(cost: Array, terminated: ArrayLike) -> Array:
    """Raise a terminating step's cost to 1. A negative cost is kept, so that it is reported."""
    return jnp.where(cost < 0, cost, jnp.maximum(cost, terminated))


def as_array(cost: ArrayLike | Mapping[str, ArrayLike]) -> Array:
    if isinstance(cost, Mapping):
        return jnp.array([cost[name] for name in sorted(cost)], jnp.float32)
    return jnp.float32(cost)
