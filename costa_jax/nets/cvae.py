"""The behaviour model: a conditional VAE over actions."""

import jax.numpy as jnp
from jax import Array

from costa_jax.nets.gaussian import GaussianMlp
from costa_jax.nets.mlp import Mlp, Net


class Cvae(Net):
    hidden: tuple[int, ...]
    latent_size: int
    action_size: int

    def setup(self) -> None:
        self.encoder = GaussianMlp(self.hidden, self.latent_size, log_std_range=(-4, 15))
        self.decoder = Mlp(self.hidden, self.action_size)

    def __call__(self, obs: Array, action: Array, noise: Array) -> tuple[Array, Array]:
        """The reconstructed action, and the latent's KL."""
        latent = self.encoder(obs, action)
        return jnp.tanh(self.decoder(obs, latent.sample(noise))), latent.kl_to_standard()

    def kl(self, obs: Array, action: Array) -> Array:
        """Large where the action is out of distribution."""
        return self.encoder(obs, action).kl_to_standard()
