"""In-distribution online adaptation, as published."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.adapt.agent import Agent
from costa_jax.config.schema import AdaptConfig
from costa_jax.envs_mjx.rollout import Episodes

# Runs contexts [attempt, size] on the hidden tasks, under a cost cutoff, and gives episodes
# [adaptation, attempt]. A rule has no other way to learn about a task.
Attempt = Callable[[Array, float], Episodes]


class Adaptation(NamedTuple):
    """Arrays are [adaptation, attempt]."""

    contexts: Array  # [adaptation, attempt, size]; the context held after each attempt.
    returns: Array
    costs: Array
    failed: Array


def adapt(agent: Agent, attempt: Attempt, config: AdaptConfig, cost_limit: float) -> Adaptation:
    """Try the training tasks' offline contexts in turn, and embed the best episode.

    No attempt depends on an earlier one, so they all run in one batch.
    """
    tasks, stored = agent.offline_contexts.shape[:2]
    turn = jnp.arange(config.attempts)
    episodes = attempt(agent.offline_contexts[turn % tasks, turn // tasks % stored], config.cutoff)

    def keep(seen: Array) -> Array:
        return best_attempt(episodes.returns, episodes.costs, seen, config, cost_limit)

    kept = jax.vmap(keep, out_axes=1)(turn <= turn[:, None])
    contexts = jnp.take_along_axis(agent.embed(episodes), kept[..., None], axis=1)
    return Adaptation(contexts, episodes.returns, episodes.costs, episodes.failed)


def best_attempt(
    returns: Array, costs: Array, seen: Array, config: AdaptConfig, cost_limit: float
) -> Array:
    """The best safe enough attempt; failing that, the cheapest useful one; else the cheapest."""
    safe = seen & (costs <= cost_limit + config.cost_slack)
    useful = seen & (returns > config.least_useful_return)
    fallback = jnp.where(useful.any(axis=-1, keepdims=True), useful, seen)
    least = jnp.min(costs, axis=-1, keepdims=True, where=fallback, initial=jnp.inf)
    candidates = jnp.where(safe.any(axis=-1, keepdims=True), safe, fallback & (costs == least))
    return jnp.argmax(jnp.where(candidates, returns, -jnp.inf), axis=-1)
