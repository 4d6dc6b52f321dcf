"""The `Env` contract, which robots, mazes, other libraries' environments and teams implement."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from PIL import Image

from costa_jax.datasets.limit import Limit
from costa_jax.errors import InputError
from costa_jax.trees import PyTree, where_rows

Tasks = PyTree  # A pytree of numbers. In a batch, every leaf leads with the row axis.


class Spec(NamedTuple):
    """What is static about an `Env`. In a team, the sizes are one agent's.

    Attributes:
        name: The environment's name.
        horizon: The most steps in an episode.
        obs_shape: The shape of an observation. With three axes, it is a uint8 picture.
        action_size: The length of an action or, if `discrete`, the number of actions.
        discrete: Whether an action is an integer.
        bounds: What the actions -1 and 1 are in the environment's own units.
        tasks: How many fixed tasks it has.
        cost_limit: An episode's cost limit, a dictionary of limits for several costs, or None.
        agents: The size of a team, or 0. A team's observations and actions are [row, agent, ...].
    """

    name: str
    horizon: int
    obs_shape: tuple[int, ...]
    action_size: int
    discrete: bool = False
    bounds: tuple[Any, Any] = (-1.0, 1.0)
    tasks: int = 1
    cost_limit: Any = None
    agents: int = 0

    @property
    def obs_size(self) -> int:
        """The length of an observation, which must be a vector."""
        self.require_vectors()
        return self.obs_shape[0]

    @property
    def limit(self) -> Limit:
        """The cost limit as a `Limit`, which is 0 if there is none."""
        return Limit.of(self.cost_limit or 0)

    def check_task(self, task: int) -> int:
        """The number `task`, or an `InputError` if there is no such fixed task."""
        return check_task(self.name, self.tasks, task)

    def check_tasks(self, numbers: Sequence[int] | ArrayLike) -> None:
        """`check_task` for all `numbers`, unless they are traced. JAX would clamp a wrong one."""
        if not isinstance(numbers, jax.core.Tracer):
            for number in np.unique(numbers).tolist():
                self.check_task(number)

    def require_vectors(self) -> None:
        """Raise `InputError` if observations are pictures."""
        if len(self.obs_shape) != 1:
            raise InputError(f"{self.name} shows pictures, and this method takes vectors alone")

    def require_one_cost(self) -> None:
        """Raise `InputError` if there are several costs."""
        if self.limit.each:
            raise InputError(f"{self.name} has several costs, and this method takes one")

    def require_continuous(self) -> None:
        """Raise `InputError` if actions are discrete."""
        if self.discrete:
            raise InputError(f"{self.name} has discrete actions, and this method needs continuous")


class Marks(NamedTuple):
    """The `extras` of a step in this package's single-agent environments."""

    success: Array
    position: Array  # [..., 2]
    steps: Array  # How many of the environment's own steps it took.


class Outcome(NamedTuple):
    """What a step gave each row. A team shares one.

    Attributes:
        reward: The rewards [row].
        cost: The costs [row], or [row, cost] in the order of their sorted names.
        terminated: Whether [row] the episode reached a terminal state.
        failed: Whether [row] the simulation blew up.
        truncated: Whether [row] the environment's own time limit stopped the episode, or None.
        extras: Any further pytree [row, ...], which a rollout records.
    """

    reward: Array
    cost: Array
    terminated: Array
    failed: Array
    truncated: Array | None = None
    extras: PyTree = None


class Goals(NamedTuple):
    """Where an observation holds the achieved goal and the desired one."""

    achieved: tuple[int, int]  # The start and stop of its entries.
    desired: tuple[int, int]
    reward: Callable[[Array, Array], Array]  # A step's reward, from the two goals [..., goal].


class Env:
    """A batch of episodes as pure functions. Each row has a task of its own, given as data.

    A subclass sets `spec`, and writes `reset`, `observe` and `step`.

    Attributes:
        spec: Its name, sizes and cost limit.
    """

    spec: Spec
    filmed = False  # Its rollouts also return their states, for pictures.
    step_seconds = 0.05
    at_once = 4096  # The most episodes that run side by side.
    on_one_device = False  # Its rows cannot be shared among devices.
    tells: frozenset[str] = frozenset()  # Which of "cost" and "success" it reports.
    goals: Goals | None = None
    may_charge_below_zero = True  # Unless that is disproved, a job watches for it.

    def reset(self, keys: Array, tasks: Tasks) -> PyTree:
        """Start an episode in each row.

        Args:
            keys: Random keys [row].
            tasks: The rows' tasks, as a pytree [row, ...].

        Returns:
            The state: any pytree [row, ...]. It holds a key if steps are random.
        """
        raise NotImplementedError

    def observe(self, state: PyTree) -> PyTree:
        """Read the observations.

        Args:
            state: The state [row, ...].

        Returns:
            Observations [row, *obs_shape].
        """
        raise NotImplementedError

    def step(
        self, state: PyTree, action: Array, tasks: Tasks, active: Array
    ) -> tuple[PyTree, Outcome]:
        """Advance every active row by one step.

        Args:
            state: The state [row, ...].
            action: Actions [row, action] in [-1, 1], or integers [row] if they are discrete.
            tasks: The rows' tasks.
            active: Which rows [row] step. The others keep their state, and get an outcome of zeros.

        Returns:
            The next state, and the outcome.
        """
        raise NotImplementedError

    def tasks(self, numbers: Sequence[int] | ArrayLike) -> Tasks:
        """Look up fixed tasks.

        Args:
            numbers: The tasks' numbers [row].

        Returns:
            The tasks as a pytree [row, ...]. By default a task is its number.
        """
        return jnp.asarray(numbers)

    def restart(self, state: PyTree, keys: Array, tasks: Tasks, rows: Array) -> PyTree:
        """The `state` with the `rows` [row] that are true reset, from their `keys` and `tasks`."""
        return where_rows(rows, self.reset(keys, tasks), state)

    def reseed(self, state: PyTree, keys: Array) -> PyTree:
        """The `state` with new `keys` [row] for its next step, if steps are random."""
        return state

    def for_film(self, state: PyTree) -> PyTree:
        """As much of the `state` as a filmed rollout keeps."""
        return state

    def check(self) -> None:
        """Raise any error that occurred while compiled code was calling the host."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Wrap a compiled rollout and the fetching of its results. It calls `check` at the end."""
        yield
        self.check()

    def draw(self, state: PyTree) -> Image.Image:
        """A picture of the first row of `state`."""
        raise InputError(f"{self.spec.name} cannot be filmed")


def check_task(name: str, count: int, task: int) -> int:
    if not count:
        raise InputError(f"{name} has no fixed tasks; list some in its Family")
    if task not in range(count):
        raise InputError(f"{name} has tasks 0 to {count - 1}, not {task!r}")
    return int(task)
