"""Each level's return, cost and verdict from the logs alone, by episodes in learned models.

A model's errors may be the world's noise or only its own. So each level plays half its episodes
*noisy*, with those errors added, and half *quiet*, without. Both halves must pass.
"""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.adapt.agent import Agent, Choice, play
from costa_jax.config.schema import CheckConfig
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.layout import Layout
from costa_jax.datasets.transition import Transition
from costa_jax.errors import DivergenceError
from costa_jax.evaluate.calibration import Calibration, Imagined
from costa_jax.evaluate.figures import Results
from costa_jax.evaluate.held_out import (
    Replays,
    crashes,
    held_out_by,
    history_shares,
    replay,
    rounding,
    signals,
)
from costa_jax.evaluate.levels import Level
from costa_jax.evaluate.model_env import ModelEnv, Setup
from costa_jax.progress import progress_bar
from costa_jax.train.dynamics import DynamicsModel, Member, Scales
from costa_jax.train.problem import Problem
from costa_jax.verdict import Criterion

_MARGIN = 0.05  # How far a model is trusted beyond a feature's logged range, as a share of that.
# Input noise biases a model, so members get different amounts and the interval shows the bias.
_JITTERS = (0.04, 0.16)
_SPARE = 8  # Play this many times the episodes that a verdict needs, so that a few may violate.


def estimate_levels(
    agent: Agent,
    problem: Problem,
    data: Dataset,
    config: CheckConfig,
    key: Array,
    criterion: Criterion,
    least_steps: int = 1,
    layout: Layout = Layout(),
) -> list[Level]:
    """Estimate every level. A model's episode that terminates before `least_steps` has crashed."""
    model = DynamicsModel(config, problem, Scales.fit(data))
    horizon = int(data.episodes.length.max())
    needed = min(criterion.clean_episodes_needed(), data.episodes.length.shape[1])
    episodes = max(config.episodes, -(-_SPARE * needed // config.members))
    members, played = [], []
    with progress_bar("estimate", config.members) as update:
        for index, jitter in enumerate(np.geomspace(*_JITTERS, config.members).tolist()):
            fit_key, play_key = jax.random.split(jax.random.fold_in(key, index))
            member = model.fit(data, held_out_by(index, config.members, data), jitter, fit_key)
            members.append(member)
            outcome = _play(
                model, member, index, agent, data, horizon, episodes, least_steps, play_key
            )
            played.append(jax.device_get(outcome))
            update(len(members), "")
    if not all(np.isfinite(x).all() for x in jax.tree.leaves(played)):
        raise DivergenceError("the models of the logs diverged; lower --check.learning-rate")
    imagined = jax.tree.map(lambda *x: np.stack(x, axis=4), *(x[0] for x in played))
    replays = jax.tree.map(lambda *x: np.stack(x, axis=2), *(x[1] for x in played))

    def rows_of(task: int) -> list[Results]:
        log = jax.device_get(jax.tree.map(operator.itemgetter(task), data))
        lengths = log.episodes.length[log.episodes.length > 0]
        sums = np.multiply.outer([lengths.min(), lengths.max()], _extremes(model.scales))
        calibration = Calibration(
            Replays(*(np.concatenate(x[task])[: len(lengths)] for x in replays)),
            history_shares(model, members, log, task),
            np.array([sums.min(axis=(0, 1)), sums.max(axis=(0, 1))]),
            criterion,
            agent.limit,
            layout,
        )
        by_level = zip(*(x[task] for x in imagined), strict=True)
        return [{"task": task, **calibration.describe(Imagined(*x))} for x in by_level]

    by_level = zip(*map(rows_of, range(problem.tasks)), strict=True)
    return list(map(Level, agent.ladder.boldness, map(list, by_level)))


@functools.partial(jax.jit, static_argnames=("horizon", "episodes"))
def _play(
    model: DynamicsModel,
    member: Member,
    index: Array,
    agent: Agent,
    data: Dataset,
    horizon: int,
    episodes: int,
    least_steps: int,
    key: Array,
) -> tuple[Imagined, Replays]:
    """One member's episodes [task, level, quiet or noisy, episode] and replays [task, episode]."""
    rungs = agent.ladder.boldness
    held_out = index + jnp.arange(0, data.episodes.length.shape[1], model.config.members)

    def of_task(task: Array, log: Dataset, key: Array) -> tuple[Imagined, Replays]:
        env = ModelEnv(model, member, task, horizon)
        context = agent.offline_contexts[task].mean(axis=0)
        levels = Choice(context, jnp.array(rungs)[:, None, None])
        middle = Choice(context, jnp.array(rungs[len(rungs) // 2]))
        imagined = _imagine(env, agent, levels, log, episodes, least_steps, key)
        return imagined, replay(env, agent, middle, log, held_out)

    tasks = model.problem.tasks
    return jax.lax.map(
        lambda x: of_task(*x), (jnp.arange(tasks), data, jax.random.split(key, tasks))
    )


def _imagine(
    env: ModelEnv,
    agent: Agent,
    levels: Choice,
    log: Dataset,
    count: int,
    least_steps: int,
    key: Array,
) -> Imagined:
    """Play `count` episodes of each level in the model. All levels share their random numbers."""
    shape = (len(levels.boldness), 2, count)
    start_key, key = jax.random.split(key)
    logged = log.episodes.length > 0
    rows = jax.random.choice(start_key, log.episodes.start, shape[1:], p=logged / logged.sum())
    setup = Setup(log.steps.obs[rows][None], jnp.array([False, True])[None, :, None])
    keys = jnp.broadcast_to(jax.random.split(key, shape[1:]), shape)
    episodes = play(env, agent, setup, levels, keys)
    steps = episodes.steps
    beyond = episodes.valid & _is_beyond(log, steps, rounding(env.scales.obs))
    # One noisy step alone may be outside by nothing but the error that was added to it.
    beyond &= ~setup.noisy[..., None] | jnp.roll(beyond, 1, axis=-1).at[..., 0].set(False)
    least, most = _extremes(env.scales)
    given = signals(steps)
    likely, possible = (given.at[..., 1:].set(costs) for costs in episodes.extras)
    lowest = jnp.where(beyond[..., None], least, likely)
    highest = jnp.where(beyond[..., None], most, possible)
    drawn, lowest, highest = (x.sum(axis=-2) for x in (given, lowest, highest))
    # A model that ends episodes too soon must not make them cheap.
    shortfall = log.size / logged.sum() / episodes.valid.sum(axis=-1).mean(axis=-1)
    highest = highest.at[..., 1:].multiply(jnp.maximum(shortfall, 1)[..., None, None])
    share = beyond.mean(axis=-1, where=episodes.valid)
    unknown = beyond.sum(axis=-1)[..., None] * most
    is_short = episodes.valid.sum(axis=-1, keepdims=True) < least_steps
    crashed = jnp.any(crashes(steps) | (steps.terminated & is_short), axis=-1)
    return Imagined(drawn, lowest, highest, unknown, crashed, share)


def _extremes(scales: Scales) -> tuple[Array, Array]:
    """The least and the most [reward and each cost] that one step may give."""
    dearest = jnp.where(scales.cost.high > 0, scales.cost.high, 1)
    return jnp.append(scales.reward.low, 0 * dearest), jnp.append(scales.reward.high, dearest)


def _is_beyond(log: Dataset, steps: Transition, drift: Array) -> Array:
    """Whether an action, or where it leads, lies outside all that the task's log holds."""
    valid = (jnp.arange(len(log.spent)) < log.size)[:, None]

    def is_outside(logged: Array, values: Array, slack: Array | float) -> Array:
        low = logged.min(axis=0, initial=jnp.inf, where=valid)
        high = logged.max(axis=0, initial=-jnp.inf, where=valid)
        margin = _MARGIN * (high - low) + slack
        return jnp.any((values < low - margin) | (values > high + margin), axis=-1)

    acts_outside = is_outside(log.steps.action, steps.action, 1e-5)
    return acts_outside | is_outside(log.steps.next_obs, steps.next_obs, drift)
