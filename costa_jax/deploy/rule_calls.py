"""A rule and its agent as pure functions from named arrays to named arrays.

They are all that an adapter computes. The package compiles them, and an export translates them.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from costa_jax.adapt.agent import Choice
from costa_jax.adapt.rule import Episode, Rule, decide
from costa_jax.adapt.rule import reject as reject_choice
from costa_jax.datasets.transition import Transition
from costa_jax.deploy.onboard import Arrays
from costa_jax.trees import PyTree


def start(rule: Rule, given: Arrays) -> Arrays:
    state = rule.init(jax.random.split(jax.random.key(given["seed"]))[0])
    return _pack(state) | _decision(rule, state)


def reject(rule: Rule, given: Arrays) -> Arrays:
    choice = Choice(given["context"], given["boldness"])
    state = reject_choice(rule, _unpack(rule, given), choice, given["steered"])
    return _pack(state) | _decision(rule, state)


def act(rule: Rule, given: Arrays) -> Arrays:
    """The policy's action. With `noise` it explores."""
    choice = Choice(given["context"], given["boldness"])
    return {"action": rule.agent.act(given["obs"], choice, given["spent"], given.get("noise"))}


def steer(rule: Rule, given: Arrays) -> Arrays:
    """The planner's action, and its memory as `recall`."""
    planner = rule.agent.planner
    assert planner
    memory = ravel_pytree(planner.blank_memory())[1](given["recall"])
    plan = ravel_pytree(planner.blank_plan())[1](given["plan"])
    step = given["obs"], given["time"], given["spent"]
    memory, action = rule.agent.steer(memory, plan, *step, planner.corrects(plan))
    return {"action": action, "recall": ravel_pytree(memory)[0]}


def conclude(rule: Rule, given: Arrays) -> Arrays:
    """The rule's fallback, and any conditions that it believes."""
    state = _unpack(rule, given)
    believed = rule.believed(state)
    fallback = _named("fallback", jax.tree.map(jnp.float32, rule.fallback(state)))
    return fallback | ({} if believed is None else {"believed": believed})


def observe(rule: Rule, given: Arrays) -> Arrays:
    """It runs at every step, so it returns and checks only the leaves that the rule changes."""
    state, cut = rule.observe(_unpack(rule, given), _steps(given))
    changed = {name: x for name, x in _pack(state).items() if x is not given[name]}
    floats = [name for name, x in changed.items() if jnp.issubdtype(x.dtype, jnp.floating)]
    # A rule may keep NaN on purpose, for what it has not tried.
    before, after = (sum(jnp.isnan(x[name]).sum() for name in floats) for x in (given, changed))
    return changed | {"cut": jnp.bool(cut), "spoilt": jnp.bool(after > before)}


def update(rule: Rule, given: Arrays) -> Arrays:
    totals = given["total_reward"], rule.limit.load(given["total_cost"])
    state = rule.update(
        _unpack(rule, given), Episode(_steps(given), given["valid"], *totals, given["crashed"])
    )
    decision = _decision(rule, state)
    spoilt = jnp.isnan(decision["attempt_context"]).any() & ~decision["done"]
    return _pack(state) | decision | {"spoilt": spoilt}


CALLS = {"start": start, "reject": reject, "observe": observe, "update": update}
CALLS |= {"act": act, "explore": act, "steer": steer, "conclude": conclude}


def _steps(given: Arrays) -> Transition:
    return Transition(*(given[name] for name in Transition._fields))


def _decision(rule: Rule, state: PyTree) -> Arrays:
    attempt, kept, safe, done, stopped_short = decide(rule, state)
    flags = {"safe": safe, "done": done, "stopped_short": stopped_short}
    if kept.plan is not None:
        flags |= {"attempt_rests": attempt.plan.rests > 0, "kept_rests": kept.plan.rests > 0}
    return _named("attempt", attempt) | _named("kept", kept) | flags


def _named(which: str, choice: Choice) -> Arrays:
    plan = {} if choice.plan is None else {f"{which}_plan": ravel_pytree(choice.plan)[0]}
    return {f"{which}_context": choice.context, f"{which}_boldness": choice.boldness} | plan


def _pack(state: PyTree) -> Arrays:
    leaves = map(jnp.asarray, jax.tree.leaves(state))
    return {f"state_{i}": jax.random.key_data(x) if _is_key(x) else x for i, x in enumerate(leaves)}


def _unpack(rule: Rule, given: Arrays) -> PyTree:
    blank = jax.eval_shape(lambda: rule.init(jax.random.key(0)))
    leaves = [
        jax.random.wrap_key_data(given[f"state_{i}"]) if _is_key(x) else given[f"state_{i}"]
        for i, x in enumerate(jax.tree.leaves(blank))
    ]
    return jax.tree.unflatten(jax.tree.structure(blank), leaves)


def _is_key(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
