"""A team's episodes, in rows as long as the horizon."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.multi_agent.games.view import TeamEnv, View
from costa_jax.companions.multi_agent.policy import Choices, Memory, forget
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.episodes import Scores, in_groups
from costa_jax.envs_mjx.rollout import Episodes, recurrent_rollout

Act = Callable[[Memory, View, Array], tuple[Memory, Array, Choices]]


class Notes(NamedTuple):
    """The `extras` of each step, whose `obs` is a `View`."""

    first: Array  # It starts an episode.
    log_prob: Array
    entropy: Array
    success: Array


def play(
    env: TeamEnv,
    act: Act,
    memory: Callable[[int], Memory],
    key: Array,
    rows: int,
    refill: bool,
    task: int,
) -> Episodes:
    """With `refill`, a new episode follows each one, and a row's last is truncated."""

    def play_group(key: Array, size: int) -> Episodes:
        start_key, key = jax.random.split(key)
        by_time = jax.random.split(key, env.spec.horizon)
        split = jax.vmap(lambda key: jax.random.split(key, (3, size)), out_axes=1)
        act_keys, step_keys, restart_keys = split(by_time)

        def decide(memory: Memory, view: View, time: Array, _: Array) -> tuple[Memory, Array, Any]:
            memory, action, choices = act(memory, view, act_keys[time, 0])
            return memory, action, (choices.log_prob(action), choices.entropy())

        def watch(memory: Memory, step: Transition) -> tuple[Memory, Array]:
            return forget(memory, step.done), jnp.zeros(size, bool)

        episodes, _ = recurrent_rollout(
            env,
            decide,
            env.tasks(jnp.full(size, task)),
            jax.random.split(start_key, size),
            jnp.ones(size, bool),
            watch,
            memory(size),
            step_keys=step_keys,
            restart_keys=restart_keys if refill else None,
        )
        return _for_learning(episodes)

    return in_groups(env, play_group, key, rows)


def _for_learning(rows: Episodes) -> Episodes:
    steps = rows.steps
    first = rows.valid & jnp.roll(steps.done, 1, axis=1).at[:, 0].set(True)
    # A policy is replayed on the padding too, where it needs some legal action.
    view = steps.obs._replace(legal=steps.obs.legal | ~rows.valid[..., None, None])
    steps = steps._replace(obs=view, next_obs=steps.next_obs.obs)
    success = jnp.zeros_like(first) if rows.extras is None else rows.extras.success
    log_prob, entropy = rows.decisions
    notes = Notes(first, log_prob, entropy, success)
    return Episodes(steps, rows.valid, rows.failed, extras=notes)


def first_scores(rows: Episodes) -> Scores:
    """Of each row's first episode. Later ones that were finished would be the shorter ones."""
    within = rows.valid & (jnp.cumsum(rows.extras.first, axis=1) == 1)
    returns = jnp.sum(rows.steps.reward, axis=1, where=within)
    costs = jnp.sum(rows.steps.cost, axis=1, where=within)
    success = jnp.any(rows.extras.success, axis=1, where=within)
    return Scores(returns, costs, success, within.sum(axis=1))
