"""The compiled parts of a run: an epoch of updates, collecting, and acting."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.prior_data.learner import Cql, Models
from costa_jax.datasets.normalizer import Normalizer
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Env
from costa_jax.envs_mjx.episodes import Scores, play
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.online.replay import Buffer
from costa_jax.optimize import Metrics
from costa_jax.runs.companion import keys_at
from costa_jax.trees import where_rows


class CogState(NamedTuple):
    models: Models
    normalizer: Normalizer | None
    online: Buffer | None  # Apart from the offline data, which it therefore cannot overwrite.
    key: Array
    step: Array  # Epochs.

    def scale(self, obs: Array) -> Array:
        return obs if self.normalizer is None else self.normalizer.scale(obs)


@functools.partial(jax.jit, static_argnums=0)
def start(learner: Cql, key: Array, obs: Array) -> CogState:
    init_key, key = jax.random.split(key)
    normalizer = None
    if learner.config.standardize and obs.ndim == 2:
        normalizer = Normalizer.fit(obs, jnp.ones(len(obs), bool))
    return CogState(learner.init(init_key), normalizer, None, key, jnp.int32(0))


def draw_batch(
    learner: Cql, offline: Buffer | None, online: Buffer | None, key: Array
) -> Transition:
    rows = learner.config.batch_size
    if online is None or offline is None:
        return (offline or online).sample(key, rows)  # type: ignore[union-attr]
    keys = jax.random.split(key, 3)
    share = (
        0.5 if learner.config.replay == "balanced" else online.size / (online.size + offline.size)
    )
    is_new = jax.random.bernoulli(keys[0], share, (rows,))
    return where_rows(is_new, online.sample(keys[1], rows), offline.sample(keys[2], rows))


@functools.partial(jax.jit, static_argnums=0)
def train_epoch(learner: Cql, state: CogState, offline: Buffer | None) -> tuple[Models, Metrics]:
    def update(models: Models, _: None) -> tuple[Models, Metrics]:
        batch_key, update_key = keys_at(state.key, models.updates, 2)
        batch = draw_batch(learner, offline, state.online, batch_key)
        batch = batch._replace(obs=state.scale(batch.obs), next_obs=state.scale(batch.next_obs))
        return learner.update(models, batch, update_key)

    models, metrics = jax.lax.scan(update, state.models, length=learner.config.updates_per_epoch)
    return models, jax.tree.map(jnp.mean, metrics)


@functools.partial(jax.jit, static_argnums=0)
def act(learner: Cql, state: CogState, obs: Array, key: Array | None) -> Array:
    """A sample, or without a key the squashed mean. Pictures are not cropped."""
    policy = learner.actor.apply(state.models.acting, state.scale(obs))
    return jnp.tanh(policy.choose(key))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def run_episodes(
    learner: Cql, env: Env, count: int, state: CogState, task: int, key: Array, sampled: bool
) -> tuple[Scores, Episodes]:
    def policy(obs: Array, key: Array) -> Array:
        return jax.lax.cond(
            sampled, lambda: act(learner, state, obs, key), lambda: act(learner, state, obs, None)
        )

    episodes = play(env, policy, task, key, count)
    return Scores.of(episodes), episodes
