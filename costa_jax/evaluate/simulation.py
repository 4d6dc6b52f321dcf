"""Compiled adaptations and evaluations, run in batches of bounded size."""

import functools
import math
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax import prng
from costa_jax.adapt.agent import Agent, Choice, play
from costa_jax.adapt.attempts import Adaptation, Barred, adapt
from costa_jax.adapt.rule import Rule
from costa_jax.adapt.scores import Scores
from costa_jax.envs_mjx.env import Env, Tasks
from costa_jax.progress import progress_bar
from costa_jax.train import mesh
from costa_jax.trees import PyTree

WANTED = np.array(True)


@functools.partial(jax.jit, static_argnums=0, static_argnames="curve")
def adapt_batch(
    env: Env,
    rule: Rule,
    tasks: Tasks,
    keys: Array,
    barred: Barred | None = None,
    curve: bool = False,
    wanted: Array | None = None,
) -> Adaptation:
    """One search per task and key, shared among the devices that hold the rule."""

    def search(
        tasks: Tasks, barred: Barred | None, wanted: Array | None, keys: Array
    ) -> Adaptation:
        return adapt(env, rule, tasks, keys, barred, curve, wanted)

    return mesh.by_device(search, tasks, barred, wanted, keys, like=rule.agent.offline_contexts)


@functools.partial(jax.jit, static_argnums=0)
def score_batch(env: Env, agent: Agent, tasks: Tasks, choices: Choice, keys: Array) -> Scores:
    """One whole episode per task, choice and key, shared among devices in the same way."""

    def score(tasks: Tasks, choices: Choice, keys: Array) -> Scores:
        return Scores.of(play(env, agent, tasks, choices, keys))

    return mesh.by_device(score, tasks, choices, keys, like=agent.offline_contexts)


def episode_keys(key: Array, tasks: list[int], *shape: int) -> Array:
    """Keys [task, *shape]. A task's own do not depend on which other tasks there are."""
    return jax.vmap(lambda task: prng.split(prng.fold_in(key, task), shape))(jnp.array(tasks))


def batch_size(total: int, largest: int) -> int:
    """The size of the fewest equal batches that hold `total` rows, at most `largest` each."""
    return math.ceil(total / math.ceil(total / max(largest, 1)))


def run_in_batches(
    title: str,
    function: Callable[..., PyTree],
    size: int,
    *inputs: PyTree,
    keys: Array,
) -> PyTree:
    """Apply `function(*inputs, keys)` to batches of one size, so that it compiles once.

    The inputs' leading axes broadcast to those of `keys`, and lead every array of the result.
    Rows that only fill a batch repeat others, but an input that is `WANTED` is false in them.
    """
    total, given = keys.size, (*inputs, keys)
    inputs = jax.tree.map(lambda x: np.broadcast_to(x, keys.shape + x.shape[keys.ndim :]), inputs)
    results = []
    with progress_bar(title, total) as update:
        for start in range(0, total, size):
            chosen = np.unravel_index(np.arange(start, start + size) % total, keys.shape)
            batch = jax.tree.map(operator.itemgetter(chosen), (*inputs, keys))
            fills = np.arange(start, start + size) >= total
            batch = [x & ~fills if y is WANTED else x for x, y in zip(batch, given, strict=True)]
            results.append(jax.device_get(function(*batch)))
            update(min(start + size, total), "")
    return jax.tree.map(
        lambda *parts: np.concatenate(parts)[:total].reshape(keys.shape + parts[0].shape[1:]),
        *results,
    )
