"""One update of conservative Q-learning, or of cloning."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.companions.prior_data.config import CogConfig, Stage
from costa_jax.companions.prior_data.networks import Actor, Critics, logged_log_prob
from costa_jax.companions.worlds.world import blank_obs
from costa_jax.datasets.transition import Transition
from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics, Trainable
from costa_jax.train.conservative import proposed_value

_MAX_BACKUP_SAMPLES, _MOST_BETA = 10, 1e6


class Models(NamedTuple):
    """A clone has an actor alone."""

    actor: Trainable
    updates: Array
    critics: Any = None
    targets: Params = None
    log_alpha: Any = None
    log_beta: Any = None


@dataclass(frozen=True)
class Cql:
    config: CogConfig
    obs_shape: tuple[int, ...]
    action_size: int
    stage: Stage

    @property
    def actor(self) -> Actor:
        return Actor(self.config, self.action_size)

    @property
    def critics(self) -> Critics:
        return Critics(self.config)

    @property
    def _optimizers(self) -> tuple[optax.GradientTransformation, optax.GradientTransformation]:
        return optax.adam(self.config.policy_lr), optax.adam(self.config.critic_lr)

    def init(self, key: Array) -> Models:
        (actor_key, critic_key), (slow, fast) = jax.random.split(key), self._optimizers
        obs, action = blank_obs(self.obs_shape)[None], jnp.zeros((1, self.action_size))
        models = Models(Trainable.create(self.actor.init(actor_key, obs), slow), jnp.int32(0))
        if self.stage == "clone":
            return models
        critics = self.critics.init(critic_key, obs, action)
        return models._replace(
            critics=Trainable.create(critics, fast),
            targets=critics,
            log_alpha=Trainable.create(jnp.float32(math.log(self.config.initial_alpha)), slow),
            log_beta=Trainable.create(jnp.float32(0), fast),
        )

    def update(self, models: Models, batch: Transition, key: Array) -> tuple[Models, Metrics]:
        step = self._clone if self.stage == "clone" else self._learn
        models, metrics = step(models, batch, key)
        return models._replace(updates=models.updates + 1), metrics

    def _clone(self, models: Models, batch: Transition, key: Array) -> tuple[Models, Metrics]:
        def loss(params: Params) -> tuple[Array, Metrics]:
            value = -logged_log_prob(self.actor.apply(params, batch.obs, key), batch.action).mean()
            return value, {"actor_loss": value}

        actor, metrics = models.actor.descend(loss, self._optimizers[0])
        return models._replace(actor=actor), metrics

    def _learn(self, models: Models, batch: Transition, key: Array) -> tuple[Models, Metrics]:
        """The actor's and the critics' gradients are taken at the same parameters."""
        config, (slow, fast), keys = self.config, self._optimizers, jax.random.split(key, 7)
        policy, backward = jax.vjp(
            lambda x: self.actor.apply(x, batch.obs, keys[0]), models.actor.params
        )
        next_policy = self.actor.apply(models.actor.params, batch.next_obs, keys[1])

        noise = jax.random.normal(keys[2], batch.action.shape)
        entropy = -policy.squashed_sample(noise)[1].mean()
        wanted = -self.action_size if config.target_entropy is None else config.target_entropy
        log_alpha = models.log_alpha.step(entropy - wanted, slow)
        alpha = jnp.exp(log_alpha.params)
        actor_loss, slopes = jax.value_and_grad(self.actor_loss)(
            policy, models, batch, alpha, noise, keys[3]
        )

        target = self.target(models.targets, batch, next_policy, alpha, keys[4])
        proposals = self.propose(policy, next_policy, keys[5])
        beta = jnp.minimum(jnp.exp(models.log_beta.params), _MOST_BETA) if config.lagrange else 1.0
        critics, metrics = models.critics.descend(
            lambda params: self.critic_loss(params, batch, target, proposals, beta, keys[6]), fast
        )
        excess = (metrics["penalty"] - config.lagrange_threshold) * config.lagrange
        models = models._replace(
            actor=models.actor.step(backward(slopes)[0], slow),
            critics=critics,
            targets=optax.incremental_update(critics.params, models.targets, config.target_rate),
            log_alpha=log_alpha,
            log_beta=models.log_beta.step(-beta * excess * (beta < _MOST_BETA), fast),
        )
        return models, metrics | {"actor_loss": actor_loss, "entropy": entropy, "alpha": alpha}

    def actor_loss(
        self,
        policy: Gaussian,
        models: Models,
        batch: Transition,
        alpha: Array,
        noise: Array,
        key: Array,
    ) -> Array:
        action, log_prob = policy.squashed_sample(noise)
        gain = self.critics.apply(models.critics.params, batch.obs, action, key).min(axis=0)
        if self.stage == "train":
            cloning = models.updates < self.config.cloning_updates
            gain = jnp.where(cloning, logged_log_prob(policy, batch.action), gain)
        return jnp.mean(alpha * log_prob - gain)

    def target(
        self, params: Params, batch: Transition, next_policy: Gaussian, alpha: Array, key: Array
    ) -> Array:
        config, (noise_key, crop_key) = self.config, jax.random.split(key)
        count = _MAX_BACKUP_SAMPLES if config.backup == "max" else 1
        noise = jax.random.normal(noise_key, (count, *batch.action.shape))
        action, log_prob = next_policy.squashed_sample(noise)
        value = self.critics.apply(params, batch.next_obs, action, crop_key).max(axis=1).min(axis=0)
        if config.backup == "entropy":
            value -= alpha * log_prob[0]
        reward = 6 * batch.reward + 4 if config.positive_reward else batch.reward
        return reward + config.discount * jnp.where(batch.terminated, 0, value)

    def propose(self, policy: Gaussian, next_policy: Gaussian, key: Array) -> tuple[Array, Array]:
        """Actions [proposal, row, action] from three sources, and their log-densities."""
        keys, shape = jax.random.split(key, 3), (self.config.min_q_samples, *policy.mean.shape)
        flat = jnp.full(shape[:-1], -self.action_size * math.log(2))
        actions, log_densities = zip(
            (jax.random.uniform(keys[0], shape, minval=-1), flat),
            policy.squashed_sample(jax.random.normal(keys[1], shape)),
            next_policy.squashed_sample(jax.random.normal(keys[2], shape)),
            strict=True,
        )
        return jnp.concatenate(actions), jnp.concatenate(log_densities)

    def critic_loss(
        self,
        params: Params,
        batch: Transition,
        target: Array,
        proposals: tuple[Array, Array],
        beta: Array | float,
        key: Array,
    ) -> tuple[Array, Metrics]:
        """The sum over both critics. The metrics are their means."""
        config, (proposed, log_density) = self.config, proposals
        actions = jnp.concatenate([batch.action[None], proposed])
        values = self.critics.apply(params, batch.obs, actions, key)
        logged = values[:, 0]
        scores = values if config.min_q_version == 2 else values[:, 1:] - log_density
        gap = proposed_value(scores, config.min_q_temperature) - logged.mean()
        error, penalty = jnp.mean((logged - target) ** 2), config.min_q_weight * gap
        metrics = {"critic_loss": error, "penalty": penalty, "value": logged.mean()}
        return 2 * (error + beta * penalty), metrics
