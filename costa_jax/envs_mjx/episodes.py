"""Playing episodes of one task in any environment, and their scores."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from costa_jax import prng
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Env, Outcome, Spec, Tasks
from costa_jax.envs_mjx.rollout import Episodes, rollout
from costa_jax.trees import PyTree

# From observations [episode, ...] and a key to actions.
Policy = Callable[[Array, Array], Array]


def blank_obs(shape: tuple[int, ...]) -> Array:
    return jnp.zeros(shape, jnp.uint8 if len(shape) == 3 else jnp.float32)


def blank_step(obs_shape: tuple[int, ...], action: Array) -> Transition:
    obs = blank_obs(obs_shape)
    number = jnp.zeros(())
    flag = jnp.zeros((), bool)
    return Transition(obs, action, number, number, obs, flag, flag)


class Scores(NamedTuple):
    """The totals of each episode."""

    returns: Array
    costs: Array
    success: Array  # At any step.
    steps: Array
    failed: Array | float = 0.0  # The simulation blew up.

    @classmethod
    def of(cls, episodes: Episodes) -> "Scores":
        marks = episodes.extras
        success = jnp.any(marks.success, axis=-1, where=episodes.valid)
        steps = jnp.sum(marks.steps, axis=-1, where=episodes.valid)
        return cls(episodes.returns, episodes.costs, success, steps, 1.0 * episodes.failed)

    def means(self, env: Env) -> dict[str, float]:
        returns, costs, success, steps, _ = (float(np.mean(x)) for x in self)
        env.check()
        told = {"success": success, "cost": costs}
        return {
            "return": returns,
            **{x: told[x] for x in told if x in env.tells},
            "length": steps,
        }


def at_random(spec: Spec) -> Policy:
    def policy(obs: Array, key: Array) -> Array:
        if spec.discrete:
            return prng.randint(key, (len(obs),), 0, spec.action_size)
        return prng.uniform(key, (len(obs), spec.action_size), minval=-1)

    return policy


def play(env: Env, policy: Policy, task: ArrayLike, key: Array, count: int) -> Episodes:
    """Run so many episodes of the fixed task with this number."""

    def play_group(key: Array, size: int) -> Episodes:
        start_key, act_key = prng.split(key)

        def act(obs: Array, time: Array, _: Array) -> Array:
            return policy(obs, prng.fold_in(act_key, time))

        return rollout(env, act, env.tasks(jnp.full(size, task)), prng.split(start_key, size))

    return in_groups(env, play_group, key, count)


def in_groups(env: Env, run: Callable[[Array, int], PyTree], key: Array, count: int) -> PyTree:
    """The first `count` rows of as many calls of `run(key, rows)` as the environment needs."""
    calls = math.ceil(count / env.at_once)
    rows = math.ceil(count / calls)
    groups = jax.lax.map(lambda key: run(key, rows), prng.split(key, calls))
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:count], groups)


def stepwise(
    env: Env, act: Callable[[Array, int, Array], PyTree], tasks: Tasks, keys: Array
) -> Iterator[tuple[PyTree, Array, Array]]:
    """Episodes as `rollout` plays them, but a step at a time, so that each can be drawn.

    It yields the state, with the returns and costs so far, at the start and after each step.
    """
    state, obs = _reset(env, keys, tasks)
    active = jnp.ones(len(keys), bool)
    earned = jnp.zeros(len(keys))
    spent = jnp.zeros((len(keys), *env.spec.limit.shape))
    window, totals = env.spec.limit.window, [spent]
    yield state, earned, spent
    for time in range(env.spec.horizon):
        state, obs, active, outcome = _step(env, state, act(obs, time, spent), tasks, active)
        earned += outcome.reward
        totals.append(totals[-1] + outcome.cost)
        spent = totals[-1] - totals[max(time + 1 - window, 0) if window else 0]
        yield state, earned, spent
        if not active.any():
            return


@functools.partial(jax.jit, static_argnums=0)
def _reset(env: Env, keys: Array, tasks: Tasks) -> tuple[PyTree, Array]:
    state = env.reset(keys, tasks)
    return state, env.observe(state)


@functools.partial(jax.jit, static_argnums=0)
def _step(
    env: Env, state: PyTree, action: Array, tasks: Tasks, active: Array
) -> tuple[PyTree, Array, Array, Outcome]:
    state, outcome = env.step(state, action, tasks, active)
    stopped = outcome.truncated is not None and outcome.truncated
    return state, env.observe(state), active & ~(outcome.terminated | stopped), outcome
