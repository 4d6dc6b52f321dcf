"""How well the models predict logged episodes that they were not fitted to.

The members take turns to hold out an episode, so every episode tests one of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.limit import columns, is_costly
from costa_jax.datasets.transition import AnyArray, Transition
from costa_jax.evaluate.model_env import ModelEnv
from costa_jax.train.dynamics import DynamicsModel, Member, has_next
from costa_jax.train.scales import Scale

_STRETCHES = 4  # Over a whole episode, a replay falls out of step with its logged actions.
_ROWS = 16384
_ROWS_PER_INPUT = 32
_MOST_LAGS = 32
_OUTLIER = 5.0  # In deviations. A few wilder readings would spoil a regression.


class Replays(NamedTuple):
    """Totals of episodes, whose last axis holds the return and then each cost."""

    predicted: AnyArray
    logged: AnyArray
    crash_missed: AnyArray  # Whether the model missed a crash. It lacks that last axis.


def held_out_by(member: int, members: int, data: Dataset) -> Array:
    """Which episodes [task, episode] a member may not learn from. A task's only one is kept."""
    logged = data.episodes.length > 0
    is_its_turn = jnp.arange(logged.shape[1]) % members == member
    return logged & is_its_turn & (logged.sum(axis=1, keepdims=True) > 1)


def signals(steps: Transition) -> Array:
    """Each step's reward, and then its costs."""
    return jnp.concatenate([steps.reward[..., None], columns(steps)], axis=-1)


def crashes(steps: Transition) -> Array:
    return steps.terminated & is_costly(steps)


def replay(env: ModelEnv, agent: Agent, choice: Choice, log: Dataset, episodes: Array) -> Replays:
    """Play the logged actions in the model, in stretches that each start from a logged state.

    Without feedback, even a perfect model of an unstable system would drift off. So an action is
    changed by as much as the policy's own would be, between the logged state and the model's.
    """
    lengths = log.episodes.length.at[episodes].get(mode="fill", fill_value=0)
    starts = log.episodes.start.at[episodes].get(mode="fill", fill_value=0)
    stretch = -(-env.spec.horizon // _STRETCHES)
    choice = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(episodes), *x.shape)), choice)
    spent = jnp.zeros((len(episodes), *env.spec.limit.shape))

    def advance(carry: tuple[Array, Array], time: Array) -> tuple[tuple[Array, Array], Replays]:
        valid = time < lengths
        step = log.take(starts + valid * time)
        obs = jnp.where(time % stretch == 0, step.obs, carry[0])
        alive = jnp.where(time % stretch == 0, 1, carry[1]) * valid
        feedback = agent.act(obs, choice, spent) - agent.act(step.obs, choice, spent)
        next_obs, predicted = env.predict(obs, jnp.clip(step.action + feedback, -1, 1))
        reward = env.scales.reward.restore(predicted.reward)
        expected = jnp.column_stack([reward, predicted.cost.mean(env.scales.cost.high)])
        ends = jax.nn.sigmoid(predicted.termination_logit)
        crash = alive * jnp.minimum(ends, predicted.cost.probability.max(axis=-1))
        logged = valid[:, None] * signals(step)
        missed = (valid & crashes(step)) - crash
        return (next_obs, alive * (1 - ends)), Replays(alive[:, None] * expected, logged, missed)

    first = log.steps.obs[starts], jnp.ones(len(episodes))
    by_time = jax.lax.scan(advance, first, jnp.arange(env.spec.horizon))[1]
    totals = Replays(*(x.sum(axis=0) for x in by_time))
    return totals._replace(crash_missed=totals.crash_missed > 0.5)


def history_shares(
    model: DynamicsModel, members: Sequence[Member], log: Dataset, task: int
) -> np.ndarray:
    """The share [obs] of a step's change that earlier steps explain, and the models do not.

    It is 0 if the observation holds the whole state. If not, a logged action tells of what is
    hidden, and a model takes that for the action's effect. `log` is one task's, in NumPy.
    """
    rows = np.random.default_rng(0).permutation(int(log.size))[:_ROWS]
    steps = Transition(*(x[rows] for x in log.steps))
    episodes = np.searchsorted(np.cumsum(log.episodes.length), rows, "right")
    by_member = np.stack([_errors(model, member, steps, task) for member in members], dtype=float)
    turns = episodes % len(members)
    errors = by_member[turns, np.arange(len(rows))]

    width = model.problem.obs_size + model.problem.action_size
    lags = np.clip(len(rows) // (_ROWS_PER_INPUT * width), 1, _MOST_LAGS)
    earlier = np.maximum(rows[:, None] - np.arange(lags + 1), log.episodes.start[episodes, None])
    scaled = np.clip(model.scales.obs.scale(log.steps.obs[earlier]), -_OUTLIER, _OUTLIER)
    history = np.concatenate([scaled, log.steps.action[earlier]], axis=-1)

    def unexplained(inputs: np.ndarray) -> np.ndarray:
        """By cross-validation, since a regression can fit a few wild episodes by chance."""
        x = np.column_stack([np.ones(len(rows)), inputs.reshape(len(rows), -1)])
        left = errors.copy()
        for turn in np.unique(turns):
            own, others = turns == turn, x[turns != turn]
            weights = np.linalg.lstsq(others.T @ others, others.T @ errors[~own])[0]
            left[own] -= x[own] @ weights
        return np.minimum(np.mean(left**2, axis=0), np.mean(errors**2, axis=0))

    variance = (steps.next_obs - steps.obs).var(axis=0) + np.square(
        rounding(model.scales.obs), dtype=float
    )
    return (unexplained(history[:, :1]) - unexplained(history)) / variance


def rounding(scale: Scale) -> Array:
    """The change [obs] that rounding alone can cause, even in a constant feature."""
    return 1e-6 * abs(scale.mean) + jnp.where(scale.high > scale.low, 1e-5, 10) * scale.std


@jax.jit
def _errors(model: DynamicsModel, member: Member, steps: Transition, task: Array) -> Array:
    next_obs = ModelEnv(model, member, task, 1).predict(steps.obs, steps.action)[0]
    return has_next(steps)[:, None] * (steps.next_obs - next_obs)
