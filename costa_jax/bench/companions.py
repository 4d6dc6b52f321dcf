"""The companions' compiled programs, and skill extraction, as work to time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from costa_jax.bench.timing import Work
from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.companions.continual.learner import Learner
from costa_jax.companions.continual.multitask import MultiTaskSac
from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.companions.multi_agent.envs import team_env
from costa_jax.companions.multi_agent.ppo import TeamPpo
from costa_jax.companions.prior_data import epochs
from costa_jax.companions.prior_data.config import CogConfig
from costa_jax.companions.prior_data.learner import Cql
from costa_jax.companions.skills.config import ExtractConfig
from costa_jax.companions.skills.extraction import Steps, make_skills
from costa_jax.config.schema import Preset
from costa_jax.envs_mjx.episodes import blank_step
from costa_jax.online.replay import Buffer

# An Ant's sizes.
_OBS = 29
_ACTIONS = 8

_TASKS = 3
_ROWS = 10_000
_UPDATES = {"smoke": 2, "cpu": 200, "accelerator": 200, "paper": 20}


def _random_buffer(row: Any) -> Buffer:
    def fill(x: jax.Array) -> jax.Array:
        values = np.random.default_rng(0).uniform(-1, 1, x.shape)
        return jnp.array(values, x.dtype) if x.dtype == jnp.float32 else x

    return Buffer(jax.tree.map(fill, Buffer.empty(row, _ROWS).rows), jnp.int32(_ROWS))


def cog_updates(preset: Preset) -> Work:
    config = CogConfig.resolve({"preset": preset, "updates_per_epoch": _UPDATES[preset]})
    learner = Cql(config, (_OBS,), _ACTIONS, "train")
    data = _random_buffer(blank_step((_OBS,), jnp.zeros(_ACTIONS)))
    state = epochs.start(learner, jax.random.PRNGKey(0), data.rows.obs)
    return Work.compile(
        "updates",
        lambda: epochs.train_epoch.lower(learner, state, data),
        lambda train: int(train(state, data)[0].updates),
    )


def extraction(preset: Preset) -> Work:
    """Of a noisy gait, since actions without any pattern would merge differently from a robot's."""
    rng = np.random.default_rng(0)
    count = 1000 if preset == "smoke" else 100_000
    phase = np.arange(count)[:, None] / 2 + rng.uniform(0, 2 * np.pi, _ACTIONS)
    action = np.tanh(np.sin(phase) + 0.3 * rng.standard_normal(phase.shape)).astype(np.float32)
    steps = Steps(action, np.arange(1, count + 1) % 500 == 0, np.zeros(count))

    def run() -> int:
        make_skills(steps, ExtractConfig())
        return count

    return Work("actions", run)


def continual_updates(preset: Preset) -> Work:
    """Of EWC, on its second task."""
    config = ContinualConfig.resolve({"preset": preset, "method": "ewc", "replay_size": 1})
    learner = Learner(MultiTaskSac(config, _TASKS, _OBS, _ACTIONS))
    key = jax.random.PRNGKey(0)
    state = learner.init(key)._replace(replay=_random_buffer(learner.sac.blank_row()))
    inputs = (state, jnp.int32(1), _UPDATES[preset], key)
    return Work.compile(
        "updates",
        lambda: jax.jit(learner.updates).lower(*inputs),
        lambda update: int(update(*inputs)[1]["updates"]),
    )


def team_iterations(preset: Preset) -> Work:
    """Playing predator-prey and learning from it, with DICG-CE."""
    config = TeamConfig.resolve({"preset": preset})
    learner = TeamPpo(config, team_env(config))
    state = learner.init(jax.random.PRNGKey(0))
    return Work.compile(
        "team steps",
        lambda: TeamPpo.iterate.lower(learner, state),
        lambda iterate: int(iterate(state)[0].step),
    )


WORKS: dict[str, tuple[str, Callable[[Preset], Work]]] = {
    "prior-data": ("COG update", cog_updates),
    "skills": ("skill extraction", extraction),
    "continual": ("continual update", continual_updates),
    "multi-agent": ("DICG training", team_iterations),
}
