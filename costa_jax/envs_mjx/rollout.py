"""The one batched rollout, which collection, adaptation, evaluation and the companions all use."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Env, Tasks
from costa_jax.trees import PyTree, where_rows

# From observations [episode, obs], the time step and the cost so far to actions [episode, action].
Act = Callable[[Array, Array, Array], Array]
# From a carry (the "notes") and a step, both [episode, ...], to new notes and which episodes stop.
Watch = Callable[[PyTree, Transition], tuple[PyTree, Array]]
# A recurrent `Act`: from notes, obs, time and cost to new notes, actions and anything to record.
Decide = Callable[[PyTree, PyTree, Array, Array], tuple[PyTree, Array, PyTree]]
# The cost of a blow-up. Such an episode might have had any cost, so it breaks any limit.
BLOWN_UP = 1e12
_Carry = tuple[PyTree, Array, Array, PyTree]


class Episodes(NamedTuple):
    """Whole episodes, padded to the horizon. Padding has no reward and no cost."""

    steps: Transition  # [..., time]
    valid: Array  # [..., time]; false in the padding.
    failed: Array  # [...]; the simulation blew up.
    states: PyTree = None  # [..., time]; after each step, if the environment is `filmed`.
    notes: PyTree = None  # [..., time]; the watcher's notes, if it is `filmed`.
    extras: PyTree = None  # [..., time]; each step's `Outcome.extras`.
    decisions: PyTree = None  # [..., time]; what a recurrent policy recorded at each step.
    windows: Array | None = None  # [..., time]; the last steps' cost, if the limit has a window.

    @property
    def returns(self) -> Array:
        return self.steps.reward.sum(axis=-1)

    @property
    def costs(self) -> Array:
        if self.windows is not None:
            return self.windows.max(axis=self.valid.ndim - 1)
        return self.steps.cost.sum(axis=self.valid.ndim - 1)


def rollout(
    env: Env,
    act: Act,
    tasks: Tasks,
    keys: Array,
    cost_cutoff: float = jnp.inf,
    active: Array | bool = True,
) -> Episodes:
    """Run a batch of whole episodes. It is a pure function, and works under `jit`.

    Args:
        env: The environment.
        act: `act(obs, time, spent)` gives the actions [episode, action], from the observations, the
            step's number and each episode's cost so far.
        tasks: Each episode's task, as from `env.tasks(numbers)`.
        keys: Random keys [episode].
        cost_cutoff: An episode whose cost reaches this is truncated.
        active: Which episodes [episode] run.

    Returns:
        `steps` and `valid` [episode, time], padded to the horizon, and each episode's `returns`,
        `costs` and whether its simulation `failed`.
    """

    def watch(spent: Array, step: Transition) -> tuple[Array, Array]:
        return spent + step.cost, env.spec.limit.load(spent + step.cost) >= cost_cutoff

    def decide(notes: Array, obs: PyTree, time: Array, spent: Array) -> tuple[Array, Array, None]:
        return notes, act(obs, time, spent), None

    active = jnp.broadcast_to(active, len(keys))
    return recurrent_rollout(env, decide, tasks, keys, active, watch, _nothing_spent(env, keys))[0]


def recurrent_rollout(
    env: Env,
    decide: Decide,
    tasks: Tasks,
    keys: Array,
    active: Array,
    watch: Watch,
    notes: PyTree,
    *,
    step_keys: Array | None = None,
    restart_keys: Array | None = None,
) -> tuple[Episodes, PyTree]:
    """Run the `active` episodes until `watch` stops them, and return the last notes too.

    `watch` sees `BLOWN_UP` as the cost of a step in which the simulation blew up.

    Both further keys are [time, row]. `step_keys` replace the environment's own randomness. With
    `restart_keys`, a new episode follows each one in its row, and the row's last is truncated.
    """
    last, window = env.spec.horizon - 1, env.spec.limit.window

    @jax.jit  # So that `eval_shape` and `cond` share one trace.
    def advance(carry: _Carry, time: Array) -> tuple[_Carry, Episodes]:
        state, active, totals, notes = carry
        spent = _spent(totals, time, window)
        obs = env.observe(state)
        new_notes, action, decision = decide(notes, obs, time, spent)
        if step_keys is not None:
            state = env.reseed(state, step_keys[time])
        state, outcome = env.step(state, action, tasks, active)
        going_on = active & ~outcome.terminated
        stopped = time == last if outcome.truncated is None else outcome.truncated | (time == last)
        step = Transition(
            obs=obs,
            action=jnp.nan_to_num(action),
            reward=outcome.reward,
            cost=outcome.cost,
            next_obs=env.observe(state),
            terminated=outcome.terminated,
            truncated=going_on & stopped,
        )
        shown = where_rows(outcome.failed, jnp.full_like(step.cost, BLOWN_UP), step.cost)
        new_notes, stop = watch(new_notes, step._replace(cost=shown))
        notes = where_rows(active, new_notes, notes)
        step = step._replace(truncated=step.truncated | (going_on & stop))
        episodes = Episodes(step, active, outcome.failed, extras=outcome.extras, decisions=decision)
        if window is None:
            totals += step.cost
        else:
            totals = totals.at[:, time + 1].set(totals[:, time] + step.cost)
            episodes = episodes._replace(windows=_spent(totals, time + 1, window))
        if env.filmed:
            episodes = episodes._replace(states=env.for_film(state), notes=notes)
        if restart_keys is None:
            return (state, active & ~step.done, totals, notes), episodes
        again = step.done & (time < last)
        restarted = functools.partial(env.restart, state, restart_keys[time], tasks, again)
        state = jax.lax.cond(again.any(), restarted, lambda: state)
        return (state, active, where_rows(again, 0 * totals, totals), notes), episodes

    def advance_if_any(carry: _Carry, time: Array) -> tuple[_Carry, Episodes]:
        padding = optax.tree.zeros_like(advance.eval_shape(carry, time)[1])
        return jax.lax.cond(carry[1].any(), advance, lambda carry, _: (carry, padding), carry, time)

    totals = _nothing_spent(env, keys)
    totals = totals if window is None else totals[:, None].repeat(last + 2, axis=1)
    start = (env.reset(keys, tasks), active, totals, notes)
    (_, _, _, notes), by_time = jax.lax.scan(advance_if_any, start, jnp.arange(env.spec.horizon))
    episodes = jax.tree.map(lambda x: x.swapaxes(0, 1), by_time)
    return episodes._replace(failed=episodes.failed.any(axis=1)), notes


def _spent(totals: Array, time: Array, window: int | None) -> Array:
    """The cost that counts against the limit. With a window, `totals` has one for each time."""
    return totals if window is None else totals[:, time] - totals[:, jnp.maximum(time - window, 0)]


def _nothing_spent(env: Env, keys: Array) -> Array:
    return jnp.zeros((len(keys), *env.spec.limit.shape))
