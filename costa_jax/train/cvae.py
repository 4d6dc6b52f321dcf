"""Stage 1: a behaviour model per task."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.config.schema import CvaeConfig
from costa_jax.datasets.transition import Transition
from costa_jax.nets.cvae import Cvae
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics, Trainable
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.trees import join


@dataclass(frozen=True)
class CvaeStage:
    config: CvaeConfig
    problem: Problem
    prior_ratio: float = 1.0

    @property
    def net(self) -> Cvae:
        return Cvae(self.config.hidden, self.config.latent_size, self.problem.action_size)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return optax.adam(self.config.learning_rate, eps=1e-5)

    def init(self, key: Array) -> Trainable:
        blank, noise = self.problem.blank_steps(), jnp.zeros(self.config.latent_size)

        def init_task(key: Array) -> Trainable:
            params = self.net.init(key, blank.obs, blank.action, noise)
            return Trainable.create(params, self.optimizer)

        return jax.vmap(init_task)(jax.random.split(key, self.problem.tasks))

    def update(self, state: Trainable, sampler: Sampler, key: Array) -> tuple[Trainable, Metrics]:
        batch_key, noise_key = jax.random.split(key)
        batch = sampler.random(batch_key, self.config.batch_size)
        if sampler.prior is not None:
            batch = join(batch, sampler.unlabelled(key, self.prior_ratio * self.config.batch_size))
        noise = jax.random.normal(noise_key, (*batch.cost.shape, self.config.latent_size))

        def update_task(
            state: Trainable, batch: Transition, noise: Array
        ) -> tuple[Trainable, Metrics]:
            return state.descend(lambda params: self.loss(params, batch, noise), self.optimizer)

        return jax.vmap(update_task)(state, batch, noise)

    def loss(self, params: Params, batch: Transition, noise: Array) -> tuple[Array, Metrics]:
        """The mean of |a - reconstruction|² + weight · KL."""
        reconstruction, kl = self.net.apply(params, batch.obs, batch.action, noise)
        error = jnp.sum((batch.action - reconstruction) ** 2, axis=-1)
        loss = jnp.mean(error + self.config.kl_weight * kl)
        return loss, {"loss": loss, "kl": kl.mean()}

    def kl(self, params: Params, obs: Array, action: Array) -> Array:
        """How far out of one task's distribution the actions are."""
        return self.net.apply(params, obs, action, method=Cvae.kl)
