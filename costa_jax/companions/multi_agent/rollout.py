"""Playing games side by side, in rows as long as the horizon."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.multi_agent.game import Game, View
from costa_jax.companions.multi_agent.policy import Choices, Memory, forget
from costa_jax.companions.worlds.world import Scores
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.trees import where_rows

Act = Callable[[Memory, View, Array], tuple[Memory, Array, Choices]]
_Carry = tuple[Any, Memory, Array, Array]


class Notes(NamedTuple):
    """The `extras` of each step, whose `obs` is a `View`."""

    first: Array  # It starts an episode.
    log_prob: Array
    entropy: Array


def play(
    game: Game, act: Act, memory: Callable[[int], Memory], key: Array, rows: int, refill: bool
) -> Episodes:
    """With `refill`, a new episode follows each one, and a row's last is truncated."""

    def advance(carry: _Carry, inputs: tuple[Array, Array]) -> tuple[_Carry, Episodes]:
        (state, memory, active, first), (key, is_last) = carry, inputs
        act_key, step_keys, reset_keys = jax.random.split(key, (3, len(active)))
        view = game.observe(state)
        memory, action, choices = act(memory, view, act_key[0])
        after, outcome = game.step(state, action, active, step_keys)
        state = where_rows(active, after, state)
        stopped = is_last if outcome.truncated is None else is_last | outcome.truncated
        step = Transition(
            obs=view,
            action=action,
            reward=outcome.reward * active,
            cost=outcome.cost * active,
            next_obs=game.observe(state).obs,
            terminated=active & outcome.terminated,
            truncated=active & ~outcome.terminated & stopped,
        )
        notes = Notes(first, choices.log_prob(action), choices.entropy())
        again = step.done & refill & ~is_last
        if refill:
            restart = lambda: where_rows(again, game.reset(reset_keys, again), state)  # noqa: E731
            state = jax.lax.cond(again.any(), restart, lambda: state)
        carry = state, forget(memory, again), (active & ~step.done) | again, again
        return carry, Episodes(step, active, outcome.failed & active, extras=notes)

    def play_group(key: Array, size: int) -> Episodes:
        (start_key, key), everyone = jax.random.split(key), jnp.ones(size, bool)
        state, horizon = game.reset(jax.random.split(start_key, size), everyone), game.spec.horizon
        inputs = jax.random.split(key, horizon), jnp.arange(horizon) == horizon - 1
        _, by_time = jax.lax.scan(advance, (state, memory(size), everyone, everyone), inputs)
        return jax.tree.map(lambda x: x.swapaxes(0, 1), by_time)

    return game.in_groups(play_group, key, rows)


def first_scores(rows: Episodes) -> Scores:
    """Of each row's first episode. Later ones that were finished would be the shorter ones."""
    within = rows.valid & (jnp.cumsum(rows.extras.first, axis=1) == 1)
    returns, costs = (
        jnp.sum(x, axis=1, where=within) for x in (rows.steps.reward, rows.steps.cost)
    )
    return Scores(returns, costs, jnp.zeros_like(returns), within.sum(axis=1))
