"""The `cvae` stage: a behaviour model per task, which tells CPQ what is out of distribution.

It is a conditional VAE: Sohn, Lee and Yan, "Learning Structured Output Representation using Deep
Conditional Generative Models", 2015.
"""

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from costa_jax import prng
from costa_jax.config.schema import Config, CvaeConfig
from costa_jax.datasets.transition import Transition
from costa_jax.nets.cvae import Cvae
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Adam, Metrics, Trainable
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.train.schedule import steps_or_epochs
from costa_jax.train.stage import Inputs, Stage
from costa_jax.trees import join


def cvae_loss(action: Array, reconstruction: Array, kl: Array, kl_weight: float) -> Array:
    """The conditional VAE's loss.

    Args:
        action: Logged actions [..., action].
        reconstruction: The decoder's actions [..., action].
        kl: The KL divergence [...] of the latent from its prior.
        kl_weight: The weight of that term.

    Returns:
        The mean of |action - reconstruction|² + kl_weight · kl.
    """
    return jnp.mean(jnp.sum((action - reconstruction) ** 2, axis=-1) + kl_weight * kl)


class CvaeStage(Stage):
    config: CvaeConfig
    prior_ratio: float = struct.field(pytree_node=False, default=1.0)

    @classmethod
    def of(cls, config: Config, problem: Problem) -> Stage | None:
        return cls(config.cvae, problem, config.policy.prior_ratio)

    def steps(self, rows: int) -> int:
        return steps_or_epochs(self.config, rows)

    @property
    def net(self) -> Cvae:
        return Cvae(self.config.hidden, self.config.latent_size, self.problem.action_size)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return Adam(self.config.learning_rate, eps=1e-5)

    def init(self, key: Array) -> Trainable:
        blank = self.problem.blank_steps()
        noise = jnp.zeros(self.config.latent_size)

        def init_task(key: Array) -> Trainable:
            params = self.net.init(key, blank.obs, blank.action, noise)
            return Trainable.create(params, self.optimizer)

        return jax.vmap(init_task)(prng.split(key, self.problem.tasks))

    def draw(self, sampler: Sampler, key: Array) -> tuple[Transition, Array]:
        """A batch, and the noise of its latents."""
        batch_key, noise_key = prng.split(key)
        batch = sampler.random(batch_key, self.config.batch_size)
        if sampler.prior is not None:
            batch = join(batch, sampler.unlabelled(key, self.prior_ratio * self.config.batch_size))
        return batch, prng.normal(noise_key, (*batch.reward.shape, self.config.latent_size))

    def update(
        self, state: Trainable, batch: tuple[Transition, Array], inputs: Inputs
    ) -> tuple[Trainable, Metrics]:
        def update_task(
            state: Trainable, batch: Transition, noise: Array
        ) -> tuple[Trainable, Metrics]:
            return state.descend(lambda params: self.loss(params, batch, noise), self.optimizer)

        return jax.vmap(update_task)(state, *batch)

    def loss(self, params: Params, batch: Transition, noise: Array) -> tuple[Array, Metrics]:
        reconstruction, kl = self.net.apply(params, batch.obs, batch.action, noise)
        loss = cvae_loss(batch.action, reconstruction, kl, self.config.kl_weight)
        return loss, {"loss": loss, "kl": kl.mean()}

    def kl(self, params: Params, obs: Array, action: Array) -> Array:
        """How far out of one task's distribution the actions are."""
        return self.net.apply(params, obs, action, method=Cvae.kl)

    def kl_by_task(self, state: Trainable, obs: Array, action: Array) -> Array:
        """`kl` for inputs [task, ..., feature]. A budget at the end of `obs` is ignored."""
        return jax.vmap(self.kl)(state.params, obs[..., : self.problem.obs_size], action)
