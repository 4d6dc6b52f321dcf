"""Compiled adaptations and evaluations, run in batches of bounded size."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.adapt import paper_rule
from costa_jax.adapt.agent import Agent, play
from costa_jax.config.schema import AdaptConfig
from costa_jax.envs_mjx.environment import Environment
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.progress import progress_bar


class Scores(NamedTuple):
    """One entry per episode."""

    returns: Any
    costs: Any
    lengths: Any
    failed: Any


@functools.partial(jax.jit, static_argnums=(0, 1))
def adapt_batch(
    env: Environment, config: AdaptConfig, agent: Agent, tasks: Array, keys: Array
) -> paper_rule.Adaptation:
    """One whole adaptation per task index and key."""
    attempt_keys = jax.vmap(lambda key: jax.random.split(key, config.attempts))(keys)

    def attempt(contexts: Array, cost_cutoff: float) -> Episodes:
        return play(env, agent, tasks[:, None], contexts, attempt_keys, cost_cutoff)

    return paper_rule.adapt(agent, attempt, config, env.spec.cost_limit)


@functools.partial(jax.jit, static_argnums=0)
def score_batch(
    env: Environment, agent: Agent, tasks: Array, contexts: Array, keys: Array
) -> Scores:
    """One whole episode per task index, context and key."""
    episodes = play(env, agent, tasks, contexts, keys)
    return Scores(episodes.returns, episodes.costs, episodes.valid.sum(axis=-1), episodes.failed)


def episode_keys(key: Array, tasks: list[int], *shape: int) -> Array:
    """Keys [task, *shape]. A task's own do not depend on which other tasks there are."""
    return jax.vmap(lambda task: jax.random.split(jax.random.fold_in(key, task), shape))(
        jnp.array(tasks)
    )


def run_in_batches(
    title: str, function: Callable[..., Any], largest: int, *inputs: Any, keys: Array
) -> Any:
    """Apply `function(*inputs, keys)` to equal batches of at most `largest`, so it compiles once.

    The inputs' leading axes broadcast to those of `keys`, and lead every array of the result.
    """
    total = keys.size
    size = math.ceil(total / math.ceil(total / max(largest, 1)))
    inputs = tuple(np.broadcast_to(x, keys.shape + x.shape[keys.ndim :]) for x in inputs)
    results = []
    with progress_bar(title, total) as update:
        for start in range(0, total, size):
            chosen = np.unravel_index(np.arange(start, start + size) % total, keys.shape)
            results.append(jax.device_get(function(*(x[chosen] for x in inputs), keys[chosen])))
            update(min(start + size, total), "")
    return jax.tree.map(
        lambda *parts: np.concatenate(parts)[:total].reshape(keys.shape + parts[0].shape[1:]),
        *results,
    )
