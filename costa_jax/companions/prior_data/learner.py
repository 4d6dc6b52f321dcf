"""The learner of COG (Singh et al., 2020): SAC with the penalty of CQL (Kumar et al., 2020).

Behaviour cloning is its baseline.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient

from costa_jax.companions.prior_data.config import CogConfig, Stage
from costa_jax.companions.prior_data.networks import Actor, Critics, logged_log_prob
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.episodes import blank_obs
from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import Params
from costa_jax.online import sac
from costa_jax.optimize import Metrics, Trainable
from costa_jax.train.learners.conservative import proposed_value

_MAX_BACKUP_SAMPLES = 10
_MOST_BETA = 1e6
_ORDER = (("log_alpha",), ("actor", "critics", "log_beta"))


class Models(NamedTuple):
    """A clone has an actor alone."""

    actor: Trainable
    updates: Array
    critics: Any = None
    targets: Params = None
    log_alpha: Any = None
    log_beta: Any = None  # Of the penalty's Lagrange multiplier.
    average: Params = None  # Of the actor's weights, if `average_rate` is below 1.

    @property
    def acting(self) -> Params:
        return self.actor.params if self.average is None else self.average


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
    def _optimizers(self) -> dict[str, optax.GradientTransformation]:
        slow = optax.adam(self.config.policy_lr)
        fast = optax.adam(self.config.critic_lr)
        return {"actor": slow, "critics": fast, "log_alpha": slow, "log_beta": fast}

    def init(self, key: Array) -> Models:
        actor_key, critic_key = jax.random.split(key)
        obs = blank_obs(self.obs_shape)[None]
        params: sac.ByPart = {"actor": self.actor.init(actor_key, obs)}
        if self.stage != "clone":
            params["critics"] = self.critics.init(critic_key, obs, jnp.zeros((1, self.action_size)))
            params["log_alpha"] = jnp.float32(math.log(self.config.initial_alpha))
            params["log_beta"] = jnp.float32(0)
        parts = {part: Trainable.create(x, self._optimizers[part]) for part, x in params.items()}
        average = params["actor"] if self.config.average_rate < 1 else None
        return Models(**parts, updates=jnp.int32(0), targets=params.get("critics"), average=average)

    def update(self, models: Models, batch: Transition, key: Array) -> tuple[Models, Metrics]:
        step = self._clone if self.stage == "clone" else self._learn
        models, metrics = step(models, batch, key)
        models = models._replace(updates=models.updates + 1)
        if models.average is not None:
            # A plain mean at first, so that the random start has no part in it.
            rate = jnp.maximum(self.config.average_rate, 1 / models.updates)
            average = optax.incremental_update(models.actor.params, models.average, rate)
            models = models._replace(average=average)
        return models, metrics

    def _clone(self, models: Models, batch: Transition, key: Array) -> tuple[Models, Metrics]:
        def loss(params: Params) -> tuple[Array, Metrics]:
            value = -logged_log_prob(self.actor.apply(params, batch.obs, key), batch.action).mean()
            return value, {"actor_loss": value}

        actor, metrics = models.actor.descend(loss, self._optimizers["actor"])
        return models._replace(actor=actor), metrics

    def _learn(self, models: Models, batch: Transition, key: Array) -> tuple[Models, Metrics]:
        gradient = jax.grad(lambda params: self.loss(params, models, batch, key), has_aux=True)
        return sac.update(models, gradient, self._optimizers, self.config.target_rate, _ORDER)

    def loss(
        self, params: sac.ByPart, models: Models, batch: Transition, key: Array
    ) -> tuple[Array, sac.ByPart]:
        """The sum of four losses, of which each part feels one."""
        config = self.config
        keys = jax.random.split(key, 7)
        fixed = stop_gradient(params)
        alpha = jnp.exp(fixed["log_alpha"])
        policy = self.actor.apply(params["actor"], batch.obs, keys[0])
        next_policy = self.actor.apply(fixed["actor"], batch.next_obs, keys[1])

        value, entropy = sac.soft_value(
            policy,
            lambda action: self.critics.apply(fixed["critics"], batch.obs, action, keys[3]),
            alpha,
            noise=jax.random.normal(keys[2], batch.action.shape),
        )
        likeness = logged_log_prob(policy, batch.action)
        if config.cloning_weight:
            value += config.cloning_weight * likeness
        if self.stage == "train":
            is_cloning = models.updates < config.cloning_updates
            value = jnp.where(is_cloning, likeness + alpha * entropy, value)
        of_actor = -value.mean()

        wanted = -self.action_size if config.target_entropy is None else config.target_entropy
        of_temperature = sac.temperature_loss(params["log_alpha"], entropy, wanted)

        beta = jnp.minimum(jnp.exp(params["log_beta"]), _MOST_BETA) if config.lagrange else 1.0
        target = self.target(models.targets, batch, next_policy, alpha, keys[4])
        proposals = self.propose(stop_gradient(policy), next_policy, keys[5])
        of_critics, metrics = self.critic_loss(
            params["critics"], batch, target, proposals, stop_gradient(beta), keys[6]
        )
        of_multiplier = -beta * stop_gradient(metrics["penalty"] - config.lagrange_threshold)
        return of_actor + of_temperature + of_critics + of_multiplier, {
            "actor": {"actor_loss": of_actor, "entropy": entropy.mean(), "alpha": alpha},
            "critics": metrics,
        }

    def target(
        self, params: Params, batch: Transition, next_policy: Gaussian, alpha: Array, key: Array
    ) -> Array:
        """Each critic values the next state by the best of some actions, by default of one."""
        config = self.config
        noise_key, crop_key = jax.random.split(key)
        count = _MAX_BACKUP_SAMPLES if config.backup == "max" else 1
        value, _ = sac.soft_value(
            next_policy,
            lambda tried: self.critics.apply(params, batch.next_obs, tried, crop_key).max(axis=1),
            alpha * (config.backup == "entropy"),
            noise=jax.random.normal(noise_key, (count, *batch.action.shape)),
        )
        if config.positive_reward:
            batch = batch._replace(reward=6 * batch.reward + 4)
        return sac.bellman_target(batch, value[0], config.discount)

    def propose(self, policy: Gaussian, next_policy: Gaussian, key: Array) -> tuple[Array, Array]:
        """Actions [proposal, row, action] from three sources, and their log-densities."""
        keys = jax.random.split(key, 3)
        shape = (self.config.min_q_samples, *policy.mean.shape)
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
        config = self.config
        proposed, log_density = proposals
        actions = jnp.concatenate([batch.action[None], proposed])
        values = self.critics.apply(params, batch.obs, actions, key)
        logged = values[:, 0]
        scores = values if config.min_q_version == 2 else values[:, 1:] - log_density
        gap = proposed_value(scores, config.min_q_temperature) - logged.mean()
        penalty = config.min_q_weight * gap
        error = sac.critic_loss(logged, target)
        metrics = {"critic_loss": error, "penalty": penalty, "value": logged.mean()}
        return 2 * (error + beta * penalty), metrics
