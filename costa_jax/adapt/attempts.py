"""Many adaptations by one rule, side by side in a simulator."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.adapt.agent import Choice
from costa_jax.adapt.rule import Decision, Episode, Rule, act, decide
from costa_jax.envs_mjx.env import Env, Tasks
from costa_jax.envs_mjx.rollout import BLOWN_UP, Episodes, watched_rollout
from costa_jax.trees import map_rows, where_rows

_RULE_STREAM = 2**31  # Keeps a rule's own key apart from its attempts'.


class Adaptation(NamedTuple):
    """What a rule did. Arrays are [adaptation, attempt]; unused attempts hold zeros."""

    held: Choice  # After each attempt. Plans are large, so it has them only for a curve.
    returns: Any
    costs: Any
    ran: Any
    failed: Any
    found_safe: Any  # [adaptation]
    episodes: Any = None  # Those of a rule with beliefs, in an environment that is `filmed`.
    kept: Any = None  # [adaptation]; the last choice, whole.
    stopped_short: Any = None  # [adaptation]


def adapt(env: Env, rule: Rule, tasks: Tasks, keys: Array, curve: bool = False) -> Adaptation:
    """One whole adaptation per task and key."""
    states = jax.vmap(lambda key: rule.init(jax.random.fold_in(key, _RULE_STREAM)))(keys)
    attempt_keys = jax.vmap(lambda key: jax.random.split(key, rule.attempts), out_axes=1)(keys)
    if not rule.attempts:
        by_attempt = _without_attempts(_decide(rule, states, len(keys)))
    elif rule.attempts_at_once > 1:
        states, by_attempt = _all_at_once(env, rule, states, tasks, attempt_keys)
    else:
        states, by_attempt = _in_turn(env, rule, states, tasks, attempt_keys, curve)
    adaptation = jax.tree.map(lambda x: x.swapaxes(0, 1), by_attempt)
    last = _decide(rule, states, len(keys))
    return adaptation._replace(
        found_safe=adaptation.found_safe[:, -1], kept=last.kept, stopped_short=last.stopped_short
    )


def _in_turn(
    env: Env, rule: Rule, states: Any, tasks: Tasks, keys: Array, curve: bool
) -> tuple[Any, Adaptation]:
    """Run the attempts of keys [attempt, adaptation] one after another."""

    @jax.jit  # So that `eval_shape` and `cond` share one trace.
    def play_on(states: Any, running: Array, keys: Array) -> tuple[Any, Any]:
        episodes, states = _play(env, rule, states, tasks, keys, running)
        states = where_rows(running, _update(rule, states, episodes), states)
        filmed = _film(rule, states, episodes) if env.filmed else None
        return states, (episodes.returns, rule.limit.load(episodes.costs), episodes.failed, filmed)

    def rest(states: Any, *inputs: Array) -> tuple[Any, Any]:
        return states, optax.tree.zeros_like(play_on.eval_shape(states, *inputs)[1])

    def attempt(states: Any, keys: Array) -> tuple[Any, Adaptation]:
        running = ~_decide(rule, states, len(keys)).done
        states, outcome = jax.lax.cond(running.any(), play_on, rest, states, running, keys)
        returns, costs, failed, filmed = outcome
        after = _decide(rule, states, len(keys))
        held = after.kept if curve else after.kept._replace(plan=None)
        return states, Adaptation(held, returns, costs, running, failed, after.safe, filmed)

    return jax.lax.scan(attempt, states, keys)


def _film(rule: Rule, states: Any, episodes: Episodes) -> Episodes | None:
    """Its `notes` are the log-odds after each step, and its `decisions` any belief at its end."""
    if (log_odds := rule.log_odds(episodes.notes)) is None:
        return None
    return episodes._replace(notes=log_odds, decisions=jax.vmap(rule.believed)(states))


def _all_at_once(
    env: Env, rule: Rule, states: Any, tasks: Tasks, keys: Array
) -> tuple[Any, Adaptation]:
    """Run them as one batch, and then show them to the rule in order."""
    running = jnp.ones(keys.shape, bool)
    openings = jax.vmap(rule.openings, out_axes=1)(states)
    tasks = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(keys), *x.shape)), tasks)
    flat = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), (openings, tasks, keys, running))
    episodes, _ = _play(env, rule, *flat)
    episodes = jax.tree.map(lambda x: x.reshape(*keys.shape, *x.shape[1:]), episodes)

    def show(states: Any, episodes: Episodes) -> tuple[Any, Decision]:
        states = _update(rule, states, episodes)
        return states, _decide(rule, states, keys.shape[1])

    states, after = jax.lax.scan(show, states, episodes)
    figures = episodes.returns, rule.limit.load(episodes.costs), running, episodes.failed
    return states, Adaptation(after.kept, *figures, after.safe)


def _without_attempts(decision: Decision) -> Adaptation:
    """One unused attempt, which holds the decision."""
    decision = jax.tree.map(lambda x: x[None], decision)
    nothing = jnp.zeros(decision.safe.shape)
    never = nothing > 0
    return Adaptation(decision.kept, nothing, nothing, never, never, decision.safe)


def _play(
    env: Env, rule: Rule, states: Any, tasks: Tasks, keys: Array, running: Array
) -> tuple[Episodes, Any]:
    policy = functools.partial(act, rule, _decide(rule, states, len(keys)).attempt, keys)
    return watched_rollout(env, policy, tasks, keys, running, jax.vmap(rule.observe), states)


def _update(rule: Rule, states: Any, episodes: Episodes) -> Any:
    cost = jnp.where(episodes.failed, BLOWN_UP, rule.limit.load(episodes.costs))
    seen = Episode(episodes.steps, episodes.valid, episodes.returns, cost)
    if rule.updates_branch:
        return map_rows(rule.update, states, seen)
    return jax.vmap(rule.update)(states, seen)


def _decide(rule: Rule, states: Any, count: int) -> Decision:
    """A state may hold no array that would tell the count."""
    return jax.vmap(functools.partial(decide, rule), axis_size=count)(states)
