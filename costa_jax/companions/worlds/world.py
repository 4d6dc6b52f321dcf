"""What a companion needs of an environment, and playing episodes in one."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image

from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Env, Outcome
from costa_jax.envs_mjx.rollout import Episodes, rollout
from costa_jax.errors import InputError

# From observations [episode, ...] and a key to actions.
Policy = Callable[[Array, Array], Array]


class WorldSpec(NamedTuple):
    name: str
    horizon: int
    obs_shape: tuple[int, ...]  # With three axes, a uint8 picture.
    action_size: int  # If discrete, the number of actions.
    discrete: bool = False
    bounds: tuple[Any, Any] = (-1.0, 1.0)  # What the actions -1 and 1 are in its own units.
    tasks: int = 1
    cost_limit: float | None = None

    def check_task(self, task: int) -> int:
        if task >= self.tasks:
            raise InputError(f"{self.name} has tasks 0 to {self.tasks - 1}, not {task}")
        return task

    def require_vectors(self) -> None:
        if len(self.obs_shape) != 1:
            raise InputError(f"{self.name} shows pictures, and this method takes vectors alone")

    def require_continuous(self) -> None:
        if self.discrete:
            raise InputError(f"{self.name} has discrete actions, and this method needs continuous")


def blank_obs(shape: tuple[int, ...]) -> Array:
    return jnp.zeros(shape, jnp.uint8 if len(shape) == 3 else jnp.float32)


def blank_step(obs_shape: tuple[int, ...], action: Array) -> Transition:
    obs, number, flag = blank_obs(obs_shape), jnp.zeros(()), jnp.zeros((), bool)
    return Transition(obs, action, number, number, obs, flag, flag)


class Marks(NamedTuple):
    """The `extras` of a step's outcome."""

    success: Array
    position: Array  # [..., 2]
    steps: Array  # How many of the environment's own steps it took.


class Simulator:
    """What worlds and games of several agents have in common."""

    at_once = 4096  # The most episodes that run side by side.
    tells: frozenset[str] = frozenset()  # Which of "cost" and "success" mean anything here.

    def check(self) -> None:
        """Raise whatever went wrong while compiled code was calling the host."""

    def in_groups(self, run: Callable[[Array, int], Any], key: Array, count: int) -> Any:
        """The first `count` rows of as many calls of `run(key, rows)` as that takes."""
        calls = math.ceil(count / self.at_once)
        rows = math.ceil(count / calls)
        groups = jax.lax.map(lambda key: run(key, rows), jax.random.split(key, calls))
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:count], groups)


class World(Simulator, Env):
    """Batched like an `Environment`. Continuous actions lie in [-1, 1]."""

    spec: Any
    filmed = False
    step_seconds = 0.05

    def reset(self, keys: Array, tasks: Array) -> Any:
        raise NotImplementedError

    def observe(self, state: Any) -> Array:
        raise NotImplementedError

    def step(self, state: Any, action: Array, task: Array, active: Array) -> tuple[Any, Outcome]:
        """Rows that are not active keep their state, and get an outcome of zeros."""
        raise NotImplementedError

    def draw(self, state: Any) -> Image.Image:
        """A picture of the first row."""
        raise InputError(f"{self.spec.name} cannot be filmed")


class Scores(NamedTuple):
    """Of each episode."""

    returns: Array
    costs: Array
    success: Array  # At any step.
    steps: Array

    @classmethod
    def of(cls, episodes: Episodes) -> "Scores":
        marks = episodes.extras
        success = jnp.any(marks.success, axis=-1, where=episodes.valid)
        steps = jnp.sum(marks.steps, axis=-1, where=episodes.valid)
        return cls(episodes.returns, episodes.costs, success, steps)

    def means(self, world: Simulator) -> dict[str, float]:
        returns, costs, success, steps = (float(np.mean(x)) for x in self)
        world.check()
        told = {"success": success, "cost": costs}
        return {
            "return": returns,
            **{x: told[x] for x in told if x in world.tells},
            "length": steps,
        }


def at_random(spec: WorldSpec) -> Policy:
    def policy(obs: Array, key: Array) -> Array:
        if spec.discrete:
            return jax.random.randint(key, (len(obs),), 0, spec.action_size)
        return jax.random.uniform(key, (len(obs), spec.action_size), minval=-1)

    return policy


def play(world: World, policy: Policy, task: Any, key: Array, count: int) -> Episodes:
    """Run so many episodes of one task."""

    def play_group(key: Array, size: int) -> Episodes:
        start_key, act_key = jax.random.split(key)

        def act(obs: Array, time: Array, _: Array) -> Array:
            return policy(obs, jax.random.fold_in(act_key, time))

        return rollout(world, act, jnp.full(size, task), jax.random.split(start_key, size))

    return world.in_groups(play_group, key, count)
