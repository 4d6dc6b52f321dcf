"""Compiled adaptations and evaluations, run in batches of bounded size."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from costa_jax.adapt.agent import Adaptation, Agent, Choice, play
from costa_jax.adapt.belief_rule import Belief, BeliefRule
from costa_jax.adapt.embedding_rules import EmbeddingRule
from costa_jax.config.schema import AdaptConfig
from costa_jax.envs_mjx.env import Env, Tasks
from costa_jax.envs_mjx.rollout import Episodes, watched_rollout
from costa_jax.progress import progress_bar
from costa_jax.train import mesh
from costa_jax.trees import where_rows


class Scores(NamedTuple):
    """One entry per episode."""

    returns: Any
    costs: Any
    lengths: Any
    failed: Any


@functools.partial(jax.jit, static_argnums=(0, 1))
def adapt_batch(
    env: Env, config: AdaptConfig, agent: Agent, tasks: Tasks, keys: Array
) -> Adaptation:
    """One whole adaptation per task and key, shared among the devices that hold the agent."""
    adapt = functools.partial(_adapt, env, config, agent)
    return mesh.by_device(adapt, tasks, keys, like=agent.offline_contexts)


def _adapt(env: Env, config: AdaptConfig, agent: Agent, tasks: Tasks, keys: Array) -> Adaptation:
    attempt_keys = jax.vmap(lambda key: jax.random.split(key, config.attempts))(keys)
    if config.rule == "belief":
        rule = BeliefRule(agent, config, config.limit(env.spec.cost_limit))
        return _adapt_by_belief(env, rule, tasks, attempt_keys)

    def attempt(choice: Choice, keys: Array, cost_cutoff: float, explore: bool) -> Episodes:
        hidden = jax.tree.map(lambda x: jnp.expand_dims(x, range(1, keys.ndim)), tasks)
        return play(env, agent, hidden, choice, keys, cost_cutoff, explore)

    return EmbeddingRule(agent, config, env.spec.cost_limit, attempt).adapt(attempt_keys)


def _adapt_by_belief(env: Env, rule: BeliefRule, tasks: Tasks, keys: Array) -> Adaptation:
    """Run the attempts of keys [adaptation, attempt] one after another."""

    @jax.jit  # So that `eval_shape` and `cond` share one trace.
    def play_on(beliefs: Belief, keys: Array) -> tuple[Belief, Any]:
        choices, running = jax.vmap(rule.choice)(beliefs.attempt.candidate), ~beliefs.done
        episodes, beliefs = watched_rollout(
            env,
            lambda obs, _, spent: rule.agent.act(obs, choices, spent),
            tasks,
            keys,
            running,
            jax.vmap(rule.observe),
            beliefs,
        )
        beliefs = where_rows(running, jax.vmap(rule.end_episode)(beliefs), beliefs)
        filmed = episodes if env.filmed else None
        return beliefs, (episodes.returns, episodes.costs, episodes.failed, filmed)

    def rest(beliefs: Belief, keys: Array) -> tuple[Belief, Any]:
        return beliefs, optax.tree.zeros_like(play_on.eval_shape(beliefs, keys)[1])

    def attempt(before: Belief, keys: Array) -> tuple[Belief, Adaptation]:
        after, outcome = jax.lax.cond(before.done.all(), rest, play_on, before, keys)
        returns, costs, failed, filmed = outcome
        kept, safe = jax.vmap(rule.verdict)(after.record)
        held = jax.vmap(rule.choice)(kept)
        return after, Adaptation(held, returns, costs, ~before.done, failed, safe, filmed)

    _, by_attempt = jax.lax.scan(attempt, jax.vmap(rule.start, axis_size=len(keys))(), keys.T)
    adaptation = jax.tree.map(lambda x: x.swapaxes(0, 1), by_attempt)
    return adaptation._replace(found_safe=adaptation.found_safe[:, -1])


@functools.partial(jax.jit, static_argnums=0)
def score_batch(env: Env, agent: Agent, tasks: Tasks, choices: Choice, keys: Array) -> Scores:
    """One whole episode per task, choice and key, shared among devices in the same way."""

    def score(tasks: Tasks, choices: Choice, keys: Array) -> Scores:
        episodes = play(env, agent, tasks, choices, keys)
        lengths = episodes.valid.sum(axis=-1)
        return Scores(episodes.returns, episodes.costs, lengths, episodes.failed)

    return mesh.by_device(score, tasks, choices, keys, like=agent.offline_contexts)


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
    inputs = jax.tree.map(lambda x: np.broadcast_to(x, keys.shape + x.shape[keys.ndim :]), inputs)
    results = []
    with progress_bar(title, total) as update:
        for start in range(0, total, size):
            chosen = np.unravel_index(np.arange(start, start + size) % total, keys.shape)
            batch = jax.tree.map(operator.itemgetter(chosen), (*inputs, keys))
            results.append(jax.device_get(function(*batch)))
            update(min(start + size, total), "")
    return jax.tree.map(
        lambda *parts: np.concatenate(parts)[:total].reshape(keys.shape + parts[0].shape[1:]),
        *results,
    )
