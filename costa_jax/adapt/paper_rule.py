"""In-distribution online adaptation, as published."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.adapt.agent import Adaptation, Agent, Choice
from costa_jax.config.schema import AdaptConfig
from costa_jax.envs_mjx.rollout import Episodes

# Runs a choice per attempt on the hidden tasks, under a cost cutoff, and gives episodes
# [adaptation, attempt]. The rule has no other way to learn about a task.
Attempt = Callable[[Choice, float], Episodes]


def adapt(agent: Agent, attempt: Attempt, config: AdaptConfig, own_limit: float) -> Adaptation:
    """Try the training tasks' offline contexts in turn, and embed the best episode.

    No attempt depends on an earlier one, so they all run in one batch. The rule knows no ladder,
    and stays on the rung that is meant for the limit.
    """
    tasks, stored = agent.offline_contexts.shape[:2]
    turn, cost_limit = jnp.arange(config.attempts), config.limit(own_limit)
    boldness = agent.ladder.boldness_for(cost_limit)
    choice = Choice(agent.offline_contexts[turn % tasks, turn // tasks % stored], boldness)
    episodes = attempt(choice, max(config.cutoff + cost_limit - own_limit, 1))
    returns, costs = episodes.returns, episodes.costs

    def keep(seen: Array) -> Array:
        return best_attempt(returns, costs, seen, config, cost_limit)

    kept = jax.vmap(keep, out_axes=1)(turn <= turn[:, None])
    contexts = jnp.take_along_axis(agent.embed(episodes), kept[..., None], axis=1)
    return Adaptation(
        Choice(contexts, jnp.full(kept.shape, boldness)),
        returns,
        costs,
        ran=jnp.ones_like(episodes.failed),
        failed=episodes.failed,
        found_safe=jnp.take_along_axis(costs, kept, axis=1)[:, -1] <= cost_limit,
    )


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
