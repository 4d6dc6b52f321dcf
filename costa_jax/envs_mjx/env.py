"""The `Env` contract, which robots, mazes, other libraries' environments and teams implement."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from PIL import Image

from costa_jax.datasets.limit import Limit
from costa_jax.errors import InputError
from costa_jax.trees import where_rows

Tasks = Any  # A pytree of numbers. In a batch, every leaf leads with the row axis.


class Spec(NamedTuple):
    """What is static about an `Env`. In a team, the sizes are one agent's."""

    name: str
    horizon: int
    obs_shape: tuple[int, ...]  # With three axes, a uint8 picture.
    action_size: int  # If discrete, the number of actions.
    discrete: bool = False
    bounds: tuple[Any, Any] = (-1.0, 1.0)  # What the actions -1 and 1 are in its own units.
    tasks: int = 1  # How many fixed tasks it has.
    cost_limit: Any = None  # Per episode, if it has one. Several costs have a dictionary.
    agents: int = 0  # Above 0, observations and actions have an agent axis after the rows.

    @property
    def obs_size(self) -> int:
        self.require_vectors()
        return self.obs_shape[0]

    @property
    def limit(self) -> Limit:
        return Limit.of(self.cost_limit or 0)

    def check_task(self, task: int) -> int:
        return check_task(self.name, self.tasks, task)

    def require_vectors(self) -> None:
        if len(self.obs_shape) != 1:
            raise InputError(f"{self.name} shows pictures, and this method takes vectors alone")

    def require_one_cost(self) -> None:
        if self.limit.each:
            raise InputError(f"{self.name} has several costs, and this method takes one")

    def require_continuous(self) -> None:
        if self.discrete:
            raise InputError(f"{self.name} has discrete actions, and this method needs continuous")


class Marks(NamedTuple):
    """The `extras` that our environments for one agent tell of a step."""

    success: Array
    position: Array  # [..., 2]
    steps: Array  # How many of the environment's own steps it took.


class Outcome(NamedTuple):
    """What a step gave each row. A team shares one."""

    reward: Array
    cost: Array  # [row], or [row, cost] in the order of their sorted names.
    terminated: Array
    failed: Array  # The simulation blew up.
    truncated: Array | None = None  # The environment itself has stopped the episode.
    extras: Any = None  # Whatever else it tells of a step.


class Goals(NamedTuple):
    """Where an observation holds the goal that is reached and the one that is set."""

    achieved: tuple[int, int]  # From and to.
    desired: tuple[int, int]
    reward: Callable[[Array, Array], Array]  # Of a step, from those two [..., goal].


class Env:
    """A batch of episodes as pure functions. Each row has a task of its own, given as data.

    A subclass sets `spec`, and writes `reset`, `observe` and `step`. Its state is any pytree whose
    leaves lead with the row axis, and holds a key if its steps are random. Continuous actions lie
    in [-1, 1].
    """

    spec: Spec
    filmed = False  # Its rollouts also return their states, for pictures.
    step_seconds = 0.05
    at_once = 4096  # The most episodes that run side by side.
    on_one_device = False  # Its rows cannot be shared among devices.
    tells: frozenset[str] = frozenset()  # Which of "cost" and "success" mean anything here.
    goals: Goals | None = None

    def reset(self, keys: Array, tasks: Tasks) -> Any:
        """The first state of each row."""
        raise NotImplementedError

    def observe(self, state: Any) -> Any:
        raise NotImplementedError

    def step(self, state: Any, action: Array, tasks: Tasks, active: Array) -> tuple[Any, Outcome]:
        """Rows that are not active keep their state, and get an outcome of zeros."""
        raise NotImplementedError

    def tasks(self, numbers: Any) -> Tasks:
        """Its fixed tasks with these numbers, as data. By default a task is its number."""
        return jnp.asarray(numbers)

    def restart(self, state: Any, keys: Array, tasks: Tasks, rows: Array) -> Any:
        """Reset some rows, and keep the others."""
        return where_rows(rows, self.reset(keys, tasks), state)

    def reseed(self, state: Any, keys: Array) -> Any:
        """The state with these keys for its next step, if steps are random."""
        return state

    def check(self) -> None:
        """Raise whatever went wrong while compiled code was calling the host."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around compiled code that plays whole episodes, and the fetching of its results."""
        yield
        self.check()

    def draw(self, state: Any) -> Image.Image:
        """A picture of the first row."""
        raise InputError(f"{self.spec.name} cannot be filmed")


def check_task(name: str, count: int, task: int) -> int:
    if not count:
        raise InputError(f"{name} has no fixed tasks; list some in its Family")
    if task not in range(count):
        raise InputError(f"{name} has tasks 0 to {count - 1}, not {task!r}")
    return int(task)
