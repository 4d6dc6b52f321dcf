"""Diagonal Gaussians, and the network that predicts one."""

import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from costa_jax import prng
from costa_jax.nets.mlp import Linear, Mlp, Net


class Gaussian(NamedTuple):
    mean: Array
    log_std: Array

    def sample(self, noise: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * noise

    def choose(self, key: Array | None) -> Array:
        """A sample, or without a key the mean."""
        return self.mean if key is None else self.sample(prng.normal(key, self.mean.shape))

    def log_prob(self, value: Array) -> Array:
        noise = (value - self.mean) * jnp.exp(-self.log_std)
        return -jnp.sum(0.5 * noise**2 + self.log_std + 0.5 * math.log(2 * math.pi), axis=-1)

    def entropy(self) -> Array:
        return jnp.sum(self.log_std + 0.5 * math.log(2 * math.pi * math.e), axis=-1)

    def squashed_sample(self, noise: Array) -> tuple[Array, Array]:
        """The tanh of a sample, and its log-probability. `noise` may have extra axes."""
        unsquashed = self.sample(noise)
        value = jnp.tanh(unsquashed)
        return value, self.log_prob(unsquashed) - jnp.sum(jnp.log(1 - value**2 + 1e-6), axis=-1)

    def kl_to(self, other: "Gaussian") -> Array:
        """KL(self ‖ other), which is the KL to N(0, I) in the other's units."""
        shift = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return Gaussian(shift, self.log_std - other.log_std).kl_to_standard()

    def kl_to_standard(self) -> Array:
        variance = jnp.exp(2 * self.log_std)
        return jnp.sum(0.5 * (self.mean**2 + variance - 1) - self.log_std, axis=-1)


class GaussianMlp(Net):
    hidden: tuple[int, ...]
    size: int
    log_std_range: tuple[float, float] | None  # Without one, the deviation is 1.
    activation: Callable[[Array], Array] = nn.relu

    @nn.compact
    def __call__(self, *inputs: Array) -> Gaussian:
        trunk = Mlp(self.hidden, activation=self.activation, name="trunk")
        # Small first outputs keep the distribution sane on inputs that are not standardised.
        mean_layer = Linear(self.size, scale=0.1, name="mean")
        if self.log_std_range is None:
            mean = trunk(*inputs, head=mean_layer)
            return Gaussian(mean, jnp.zeros_like(mean))
        features = trunk(*inputs)
        mean = mean_layer(features)
        log_std = Linear(self.size, scale=0.1, name="log_std")(features)
        return Gaussian(mean, jnp.clip(log_std, *self.log_std_range))
