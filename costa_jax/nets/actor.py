"""The policy that training produces: a tanh-Gaussian on [observation, context]."""

import jax.numpy as jnp
from jax import Array

from costa_jax.nets.gaussian import GaussianMlp
from costa_jax.nets.mlp import Net


class Actor(Net):
    hidden: tuple[int, ...]
    action_size: int

    def setup(self) -> None:
        self.gaussian = GaussianMlp(self.hidden, self.action_size, log_std_range=(-5, 2))

    def __call__(self, obs: Array, context: Array) -> Array:
        """The deterministic action."""
        return jnp.tanh(self.gaussian(obs, context).mean)

    def sample(self, obs: Array, context: Array, noise: Array) -> tuple[Array, Array]:
        """Actions and their log-probabilities. `noise` may have extra leading axes."""
        gaussian = self.gaussian(obs, context)
        unsquashed = gaussian.sample(noise)
        action = jnp.tanh(unsquashed)
        squash = jnp.sum(jnp.log(1 - action**2 + 1e-6), axis=-1)
        return action, gaussian.log_prob(unsquashed) - squash
