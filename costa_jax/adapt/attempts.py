"""Many adaptations by one rule, side by side in a simulator."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.adapt.agent import Choice, planning_only_in
from costa_jax.adapt.rule import Decision, Episode, Rule, act, decide, reject
from costa_jax.adapt.scores import Scores
from costa_jax.datasets.transition import AnyArray, Transition
from costa_jax.envs_mjx.env import Env, Tasks
from costa_jax.envs_mjx.rollout import BLOWN_UP, Episodes, recurrent_rollout
from costa_jax.trees import PyTree, map_rows, where_rows

_RULE_STREAM = 2**31  # Keeps a rule's own key apart from its attempts'.


class Adaptation(NamedTuple):
    """What a rule did. Arrays are [adaptation, attempt]; unused attempts hold zeros."""

    held: Choice  # The choice kept after each attempt. Plans are large, so only a curve has them.
    tried: AnyArray  # Each attempt's behaviour, as the row that a `Monitor` records.
    scores: Scores
    costs: AnyArray  # Several costs are reduced to one, by `Limit.load`.
    ran: AnyArray
    whole: AnyArray  # The rule did not cut it short.
    episodes: Any = None  # Recorded if the environment is `filmed` and the rule has log-odds.
    # These are [adaptation], and from the last decision.
    kept: Any = None
    behaviour: AnyArray = None
    confirmed: AnyArray = None  # Whether the rule itself says that the kept choice met the limit.
    stopped_short: AnyArray = None
    believed: AnyArray = None


class Barred(NamedTuple):
    """Choices [adaptation, place] that have failed their tests."""

    choices: Choice  # Without their plans.
    steered: AnyArray
    valid: AnyArray


def adapt(
    env: Env,
    rule: Rule,
    tasks: Tasks,
    keys: Array,
    barred: Barred | None = None,
    curve: bool = False,
    wanted: Array | None = None,
) -> Adaptation:
    """One search by the rule per task and key. One that is not `wanted` need not be played."""

    def bar(states: PyTree, barred: Barred) -> tuple[PyTree, None]:
        rejected = jax.vmap(functools.partial(reject, rule))(states, *barred[:2])
        return where_rows(barred.valid, rejected, states), None

    states = jax.vmap(lambda key: rule.init(jax.random.fold_in(key, _RULE_STREAM)))(keys)
    if barred is not None:
        states, _ = jax.lax.scan(bar, states, _swapped(barred))
    attempt_keys = jax.vmap(lambda key: jax.random.split(key, rule.attempts), out_axes=1)(keys)
    if not rule.attempts:
        by_attempt = _without_attempts(rule, _decide(rule, states, len(keys)))
    elif rule.attempts_at_once > 1:
        states, by_attempt = _all_at_once(env, rule, states, tasks, attempt_keys)
    else:
        states, by_attempt = _in_turn(env, rule, states, tasks, attempt_keys, curve, wanted)
    last = _decide(rule, states, len(keys))
    return _swapped(by_attempt)._replace(
        kept=last.kept,
        behaviour=_behaviour(last.kept),
        confirmed=last.safe,
        stopped_short=last.stopped_short,
        believed=jax.vmap(rule.believed, axis_size=len(keys))(states),
    )


def _in_turn(
    env: Env,
    rule: Rule,
    states: PyTree,
    tasks: Tasks,
    keys: Array,
    curve: bool,
    wanted: Array | None,
) -> tuple[PyTree, Adaptation]:
    """Run the attempts of keys [attempt, adaptation] one after another."""

    @jax.jit  # So that `eval_shape` and `cond` share one trace.
    def play_on(states: PyTree, running: Array, keys: Array) -> tuple[PyTree, PyTree]:
        episodes, states = _play(env, rule, states, tasks, keys, running)
        states = where_rows(running, _update(rule, states, episodes), states)
        filmed = _film(rule, states, episodes) if env.filmed else None
        return states, (Scores.of(episodes), filmed)

    def rest(states: PyTree, *inputs: Array) -> tuple[PyTree, PyTree]:
        return states, optax.tree.zeros_like(play_on.eval_shape(states, *inputs)[1])

    def attempt(states: PyTree, keys: Array) -> tuple[PyTree, Adaptation]:
        before = _decide(rule, states, len(keys))
        running = ~before.done if wanted is None else wanted & ~before.done
        states, outcome = jax.lax.cond(running.any(), play_on, rest, states, running, keys)
        kept = _decide(rule, states, len(keys)).kept
        held = kept if curve else kept._replace(plan=None)
        return states, _attempts(env, rule, held, before.attempt, running, *outcome)

    return jax.lax.scan(attempt, states, keys)


def _film(rule: Rule, states: PyTree, episodes: Episodes) -> Episodes | None:
    """Episodes with each step's log-odds as `notes`, and the final belief as `decisions`."""
    if (log_odds := rule.log_odds(episodes.notes)) is None:
        return None
    return episodes._replace(notes=log_odds, decisions=jax.vmap(rule.believed)(states))


def _all_at_once(
    env: Env, rule: Rule, states: PyTree, tasks: Tasks, keys: Array
) -> tuple[PyTree, Adaptation]:
    """Run independent attempts as one batch, and then show them to the rule in order."""
    running = jnp.ones(keys.shape, bool)
    openings = jax.vmap(rule.openings, out_axes=1)(states)
    tasks = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(keys), *x.shape)), tasks)
    flat = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), (openings, tasks, keys, running))
    episodes, _ = _play(env, rule, *flat)
    episodes = jax.tree.map(lambda x: x.reshape(*keys.shape, *x.shape[1:]), episodes)

    def show(states: PyTree, episodes: Episodes) -> tuple[PyTree, Choice]:
        states = _update(rule, states, episodes)
        return states, _decide(rule, states, keys.shape[1]).kept

    states, held = jax.lax.scan(show, states, episodes)
    tried = jax.vmap(lambda x: _decide(rule, x, keys.shape[1]).attempt)(openings)
    return states, _attempts(env, rule, held, tried, running, Scores.of(episodes))


def _attempts(
    env: Env,
    rule: Rule,
    held: Choice,
    tried: Choice,
    ran: Array,
    scores: Scores,
    filmed: Episodes | None = None,
) -> Adaptation:
    whole = scores.terminated | (scores.lengths == env.spec.horizon)
    costs = rule.limit.load(scores.costs)
    return Adaptation(held, _behaviour(tried), scores, costs, ran, whole, filmed)


def _without_attempts(rule: Rule, decision: Decision) -> Adaptation:
    """One unused attempt, which holds the decision."""
    kept = jax.tree.map(lambda x: x[None], decision.kept)
    nothing = jnp.zeros(kept.boldness.shape)
    never = nothing > 0
    costs = jnp.zeros((*nothing.shape, *rule.limit.shape))
    scores = Scores(nothing, costs, nothing, never, never, nothing)
    return Adaptation(kept, _behaviour(kept), scores, nothing, never, never)


def _behaviour(choice: Choice) -> Array:
    boldness = choice.boldness[..., None]
    parts = (x.reshape(*boldness.shape, -1).sum(axis=-1) for x in jax.tree.leaves(choice.plan))
    return jnp.concatenate([choice.context, boldness, sum(parts, 0 * boldness)], axis=-1)


def _swapped(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)


def _play(
    env: Env, rule: Rule, states: PyTree, tasks: Tasks, keys: Array, running: Array
) -> tuple[Episodes, PyTree]:
    choice = _decide(rule, states, len(keys)).attempt

    def policy(notes: PyTree, *inputs: Array) -> tuple[PyTree, Array, None]:
        states, memory, going = notes
        memory, action = act(rule, planning_only_in(going, choice), keys, memory, *inputs)
        return (states, memory, going), action, None

    def watch(notes: PyTree, step: Transition) -> tuple[PyTree, Array]:
        states, cut = jax.vmap(rule.observe)(notes[0], step)
        return (states, notes[1], ~(cut | step.done)), cut

    notes = states, rule.agent.blank_memory(choice), running
    episodes, (states, *_) = recurrent_rollout(env, policy, tasks, keys, running, watch, notes)
    return episodes._replace(notes=episodes.notes and episodes.notes[0]), states


def _update(rule: Rule, states: PyTree, episodes: Episodes) -> PyTree:
    cost = jnp.where(episodes.failed, BLOWN_UP, rule.limit.load(episodes.costs))
    crashed = Scores.of(episodes).crashed(rule.ending)
    seen = Episode(episodes.steps, episodes.valid, episodes.returns, cost, crashed)
    if rule.updates_branch:
        return map_rows(rule.update, states, seen)
    return jax.vmap(rule.update)(states, seen)


def _decide(rule: Rule, states: PyTree, count: int) -> Decision:
    """Each adaptation's decision. `count` is needed since a state may hold no arrays."""
    return jax.vmap(functools.partial(decide, rule), axis_size=count)(states)
