"""Discrete soft actor-critic."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.companions.replay import Buffer
from costa_jax.companions.skills.learner import Head, Learner, SkillState
from costa_jax.companions.worlds.world import at_random, blank_obs, blank_step
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.nets.categorical import Categorical
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics, Trainable

_METRICS = ("critic_loss", "actor_loss", "entropy", "alpha")


class Models(NamedTuple):
    actor: Trainable
    critics: Trainable
    targets: Params
    log_alpha: Trainable


class Agent(NamedTuple):
    models: Models
    replay: Buffer


class Sac(Learner):
    @property
    def _net(self) -> Head:
        return Head(self.config.hidden, self.spec.action_size, nn.leaky_relu)

    @property
    def _adam(self) -> optax.GradientTransformation:
        return optax.adam(self.config.learning_rate)

    def policy(self, params: Params, obs: Array) -> Categorical:
        return Categorical.of(self._net.apply(params, obs))

    def values(self, params: Params, obs: Array) -> Array:
        """[critic, row, skill]"""
        return jnp.stack([self._net.apply(critic, obs) for critic in params])

    def start(self, key: Array) -> Agent:
        obs, config = blank_obs(self.spec.obs_shape)[None], self.config
        first, *critics = (self._net.init(key, obs) for key in jax.random.split(key, 3))
        actor, pair, log_alpha = (
            Trainable.create(params, self._adam)
            for params in (first, critics, jnp.float32(math.log(config.alpha)))
        )
        replay = Buffer.empty(blank_step(self.spec.obs_shape, jnp.int32(0)), config.replay_size)
        return Agent(Models(actor, pair, critics, log_alpha), replay)

    def choose(self, agent: Agent, obs: Array, key: Array | None) -> Array:
        return self.policy(agent.models.actor.params, obs).choose(key)

    def explore(self, state: SkillState, obs: Array, key: Array) -> Array:
        uniform = at_random(self.spec)(obs, key)
        return jnp.where(
            state.step < self.config.warmup_steps, uniform, self.choose(state.agent, obs, key)
        )

    def learn(
        self, state: SkillState, episodes: Episodes, key: Array
    ) -> tuple[Agent, Metrics, Array]:
        config, replay = self.config, state.agent.replay.add(episodes.steps, episodes.valid)
        updates = episodes.valid.sum()
        if config.steps_per_update is not None:
            clock = state.step + jnp.array([0, episodes.extras.steps.sum()])
            updates = jnp.diff((clock / config.steps_per_update).astype(int))[0]
        updates *= state.step >= config.warmup_steps

        def update(index: Array, carry: tuple[Models, Metrics]) -> tuple[Models, Metrics]:
            batch = replay.sample(jax.random.fold_in(key, index), config.batch_size)
            models, metrics = self.update(carry[0], batch)
            return models, optax.tree.add(carry[1], metrics)

        first = state.agent.models, dict.fromkeys(_METRICS, jnp.float32(0))
        models, sums = jax.lax.fori_loop(0, updates, update, first)
        return Agent(models, replay), sums, updates

    def target(self, models: Models, batch: Transition) -> Array:
        policy, alpha = (
            self.policy(models.actor.params, batch.next_obs),
            jnp.exp(models.log_alpha.params),
        )
        value = _soft_value(policy, self.values(models.targets, batch.next_obs), alpha)
        return batch.reward + self.config.discount * jnp.where(batch.terminated, 0, value)

    def update(self, models: Models, batch: Transition) -> tuple[Models, Metrics]:
        config, alpha, target = (
            self.config,
            jnp.exp(models.log_alpha.params),
            self.target(models, batch),
        )

        def critic_loss(params: Params) -> tuple[Array, Metrics]:
            taken = jax.nn.one_hot(batch.action, self.spec.action_size)
            value = jnp.sum(self.values(params, batch.obs) * taken, axis=-1)
            loss = 0.5 * jnp.sum(jnp.mean((value - target) ** 2, axis=-1))
            return loss, {"critic_loss": loss}

        critics, fit = models.critics.descend(critic_loss, self._adam)

        def actor_loss(params: Params) -> tuple[Array, Metrics]:
            policy = self.policy(params, batch.obs)
            loss = -_soft_value(policy, self.values(critics.params, batch.obs), alpha).mean()
            return loss, {"actor_loss": loss, "entropy": policy.entropy().mean()}

        actor, metrics = models.actor.descend(actor_loss, self._adam)
        fraction = -1 if config.temperature == "decaying" else config.entropy_fraction
        excess = metrics["entropy"] - fraction * math.log(self.spec.action_size)
        log_alpha = models.log_alpha.step(excess * (config.temperature != "fixed"), self._adam)
        targets = optax.incremental_update(critics.params, models.targets, config.target_rate)
        return Models(actor, critics, targets, log_alpha), fit | metrics | {"alpha": alpha}


def _soft_value(policy: Categorical, values: Array, alpha: Array) -> Array:
    return jnp.sum(policy.probs * values.min(axis=0), axis=-1) + alpha * policy.entropy()
