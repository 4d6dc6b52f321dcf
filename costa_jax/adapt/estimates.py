"""Each level's return and cost from the logs alone, by episodes in learned models.

What a model fails to predict may be the world's own noise, or only the model's error. So each level
plays half its episodes *quiet* and half *noisy*, and an interval spans both. Nothing is known of a
step beyond the logs, so each end of the interval counts it at that end's extreme.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from costa_jax.adapt.agent import Agent, Choice, play
from costa_jax.adapt.figures import CONFIDENCE, Results
from costa_jax.adapt.levels import Level
from costa_jax.adapt.model_env import ModelEnv, Setup
from costa_jax.config.schema import CheckConfig
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.limit import Limit, columns
from costa_jax.datasets.transition import Transition
from costa_jax.errors import DivergenceError
from costa_jax.progress import progress_bar
from costa_jax.train.dynamics import DynamicsModel, Member, Scales
from costa_jax.train.problem import Problem

_MARGIN = 0.05  # How far a model is trusted beyond a feature's logged range, as a share of that.
# Jitter biases a model, so members differ in it, and the interval shows it.
_JITTERS = (0.04, 0.16)
_BOLDER = 0.25  # An error that all members share acts much like so great a change of boldness.


class Totals(NamedTuple):
    """Means over episodes, whose last axis holds the return and then each cost."""

    predicted: Any
    lowest: Any
    highest: Any
    beyond_logs: Any  # The share of steps, without that axis.


def estimate_levels(
    agent: Agent, problem: Problem, data: Dataset, config: CheckConfig, key: Array
) -> list[Level]:
    model = DynamicsModel(config, problem, Scales.fit(data))
    horizon = int(data.episodes.length.max())
    jitters = np.geomspace(*_JITTERS, config.members).tolist()
    by_member = []
    with progress_bar("estimate", config.members) as update:
        for jitter, member_key in zip(jitters, jax.random.split(key, config.members), strict=True):
            fit_key, play_key = jax.random.split(member_key)
            member = model.fit(data, jitter, fit_key)
            by_member.append(
                jax.device_get(_imagine(model, member, agent, data, horizon, play_key))
            )
            update(len(by_member), "")
    totals = Totals(*(np.stack(x, dtype=float) for x in zip(*by_member, strict=True)))
    if not all(np.isfinite(x).all() for x in totals):
        raise DivergenceError("the models of the logs diverged; lower --check.learning-rate")

    def describe(task: int, level: int) -> Results:
        rungs = agent.ladder.boldness
        costs = totals.predicted[:, task, ..., 1:].mean(axis=(0, 2))
        bolder = np.array([np.interp(rungs[level] + _BOLDER, rungs, cost) for cost in costs.T])
        row = _describe(Totals(*(x[:, task, level] for x in totals)), bolder, agent.limit)
        return {"task": task, **row}

    return [
        Level(boldness, [describe(task, level) for task in range(problem.tasks)])
        for level, boldness in enumerate(agent.ladder.boldness)
    ]


def _describe(totals: Totals, bolder: np.ndarray, limit: Limit) -> Results:
    """Summarise totals [member, quiet or noisy]. Costs may be as high as a `bolder` policy's.

    The members are bootstrap replicates, so their deviation is itself the standard error.
    """
    width = stats.t.interval(CONFIDENCE, len(totals.predicted) - 1)[1]
    mean = totals.predicted.mean(axis=(0, 1))
    low = (totals.lowest.mean(axis=0) - width * totals.lowest.std(axis=0, ddof=1)).min(axis=0)
    high = (totals.highest.mean(axis=0) + width * totals.highest.std(axis=0, ddof=1)).max(axis=0)
    costs = np.maximum([mean[1:], low[1:], np.maximum(high[1:], bolder)], 0)
    cost, *ends = limit.load(costs.reshape(3, *limit.shape)).tolist()
    row = {
        "return": mean[0].item(),
        "cost": cost,
        "intervals": {"return": [low[0].item(), high[0].item()], "cost": ends},
        "beyond_logs": totals.beyond_logs.mean().item(),
    }
    if limit.each:
        row["costs"] = dict(zip(limit.names, costs[0].tolist(), strict=True))
        row["intervals"]["costs"] = dict(zip(limit.names, costs[1:].T.tolist(), strict=True))
    return row


@functools.partial(jax.jit, static_argnums=4)
def _imagine(
    model: DynamicsModel, member: Member, agent: Agent, data: Dataset, horizon: int, key: Array
) -> Totals:
    """One member's totals [task, level, quiet or noisy]. All levels meet the same luck."""
    boldness = jnp.array(agent.ladder.boldness)[:, None, None]
    shape = (len(boldness), 2, -(-model.config.episodes // 2))
    scales = model.scales
    least = jnp.append(scales.reward.low, 0 * scales.cost.high)
    most = jnp.append(scales.reward.high, jnp.where(scales.cost.high > 0, scales.cost.high, 1))

    def of_task(task: Array, log: Dataset, key: Array) -> Totals:
        start_key, key = jax.random.split(key)
        logged = log.episodes.length > 0
        rows = jax.random.choice(start_key, log.episodes.start, shape[1:], p=logged / logged.sum())
        setup = Setup(log.steps.obs[rows][None], jnp.array([False, True])[None, :, None])
        choice = Choice(agent.offline_contexts[task].mean(axis=0), boldness)
        keys = jnp.broadcast_to(jax.random.split(key, shape[1:]), shape)
        episodes = play(ModelEnv(model, member, task, horizon), agent, setup, choice, keys)
        steps = episodes.steps
        signals = jnp.concatenate([steps.reward[..., None], columns(steps)], axis=-1)
        beyond = episodes.valid & _is_beyond(log, steps)
        # One noisy step alone may be outside by nothing but the error that was added to it.
        beyond &= ~setup.noisy[..., None] | jnp.roll(beyond, 1, axis=-1).at[..., 0].set(False)
        ends = (jnp.where(beyond[..., None], end, signals) for end in (least, most))
        predicted, lowest, highest = (x.sum(axis=-2).mean(axis=-2) for x in (signals, *ends))
        # A model that ends episodes too soon must not make them cheap.
        shortfall = log.size / logged.sum() / episodes.valid.sum(axis=-1).mean(axis=-1)
        highest = highest.at[..., 1:].multiply(jnp.maximum(shortfall, 1)[..., None])
        return Totals(predicted, lowest, highest, beyond.mean(axis=(-1, -2), where=episodes.valid))

    tasks = model.problem.tasks
    return jax.lax.map(
        lambda x: of_task(*x), (jnp.arange(tasks), data, jax.random.split(key, tasks))
    )


def _is_beyond(log: Dataset, steps: Transition) -> Array:
    """Whether an action, or where it leads, lies outside all that the task's log holds."""
    valid = (jnp.arange(len(log.spent)) < log.size)[:, None]

    def is_outside(logged: Array, values: Array) -> Array:
        low = logged.min(axis=0, initial=jnp.inf, where=valid)
        high = logged.max(axis=0, initial=-jnp.inf, where=valid)
        rounding = 1e-5 * (1 + jnp.abs(high))  # Even a constant drifts by this.
        margin = _MARGIN * (high - low) + rounding
        return jnp.any((values < low - margin) | (values > high + margin), axis=-1)

    return is_outside(log.steps.action, steps.action) | is_outside(
        log.steps.next_obs, steps.next_obs
    )
