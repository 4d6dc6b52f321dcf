"""The losses of soft actor-critic with a head and a temperature for each task."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.companions.continual.networks import MultiHead, Weights
from costa_jax.companions.worlds.world import blank_step
from costa_jax.datasets.transition import Transition
from costa_jax.nets.gaussian import Gaussian
from costa_jax.optimize import Metrics

CRITICS = ("critic0", "critic1")


class Rows(NamedTuple):
    steps: Transition
    task: Array  # Its place in the sequence.


@dataclass(frozen=True)
class Sac:
    config: ContinualConfig
    tasks: int
    obs_size: int
    action_size: int

    @property
    def _actor(self) -> MultiHead:
        return MultiHead(self.config, self.tasks, 2 * self.action_size)

    @property
    def _critic(self) -> MultiHead:
        return MultiHead(self.config, self.tasks, 1)

    @property
    def target_entropy(self) -> float:
        deviation = self.config.target_output_std
        return self.action_size * math.log(deviation * math.sqrt(2 * math.pi * math.e))

    def blank_row(self) -> Rows:
        return Rows(blank_step((self.obs_size,), jnp.zeros(self.action_size)), jnp.int32(0))

    def start_actor(self, key: Array) -> Weights:
        return self._actor.start("actor", key, jnp.zeros(self.obs_size))

    def start_critics(self, key: Array) -> Weights:
        inputs, keys = (
            (jnp.zeros(self.obs_size), jnp.zeros(self.action_size)),
            jax.random.split(key),
        )
        first, second = (
            self._critic.start(*each, *inputs) for each in zip(CRITICS, keys, strict=True)
        )
        return first | second

    def policy(self, weights: Weights, task: Array, obs: Array) -> Gaussian:
        mean, log_std = jnp.split(self._actor.run("actor", weights, task, obs), 2, axis=-1)
        return Gaussian(mean, jnp.clip(log_std, -20, 2))

    def values(self, weights: Weights, task: Array, obs: Array, action: Array) -> Array:
        """[critic, ...]"""
        return jnp.stack([self._critic.run(x, weights, task, obs, action)[..., 0] for x in CRITICS])

    def loss(
        self, weights: Weights, log_alpha: Array, targets: Weights, batch: Rows, key: Array
    ) -> tuple[Array, Metrics]:
        """The sum of three losses. The actor, the critics and the temperature each feel one."""
        (steps, task), fixed = batch, jax.lax.stop_gradient(weights)
        noise = jax.random.normal(key, (2, *steps.action.shape))
        alpha = jax.lax.stop_gradient(jnp.exp(log_alpha))[task]

        def soft_value(
            actor: Weights, critics: Weights, obs: Array, noise: Array
        ) -> tuple[Array, Array]:
            action, log_prob = self.policy(actor, task, obs).squashed_sample(noise)
            return self.values(critics, task, obs, action).min(axis=0) - alpha * log_prob, log_prob

        future, _ = soft_value(fixed, targets, steps.next_obs, noise[0])
        reward = steps.reward - self.config.cost_weight * steps.cost
        target = reward + self.config.discount * jnp.where(steps.terminated, 0, future)
        errors = self.values(weights, task, steps.obs, steps.action) - target
        value, log_prob = soft_value(weights, fixed, steps.obs, noise[1])
        shortfall = jax.lax.stop_gradient(log_prob + self.target_entropy)
        alpha_loss = -jnp.mean(log_alpha[task] * shortfall) * self.config.tune_alpha
        losses = {
            "critic_loss": 0.5 * jnp.sum(jnp.mean(errors**2, axis=1)),
            "actor_loss": -value.mean(),
        }
        metrics = losses | {"entropy": -log_prob.mean(), "alpha": alpha.mean()}
        return sum(losses.values()) + alpha_loss, metrics
