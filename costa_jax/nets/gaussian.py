"""Diagonal Gaussians, and the network that predicts one."""

import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from costa_jax.nets.mlp import Mlp, Net


class Gaussian(NamedTuple):
    mean: Array
    log_std: Array

    def sample(self, noise: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * noise

    def log_prob(self, value: Array) -> Array:
        noise = (value - self.mean) * jnp.exp(-self.log_std)
        return -jnp.sum(0.5 * noise**2 + self.log_std + 0.5 * math.log(2 * math.pi), axis=-1)

    def kl_to_standard(self) -> Array:
        variance = jnp.exp(2 * self.log_std)
        return jnp.sum(0.5 * (self.mean**2 + variance - 1) - self.log_std, axis=-1)


class GaussianMlp(Net):
    hidden: tuple[int, ...]
    size: int
    log_std_range: tuple[float, float]
    activation: Callable[[Array], Array] = nn.relu

    @nn.compact
    def __call__(self, *inputs: Array) -> Gaussian:
        features = Mlp(self.hidden, activation=self.activation, name="trunk")(*inputs)
        # Small first outputs keep the distribution sane on inputs that are not standardised.
        init = nn.initializers.variance_scaling(0.01, "fan_in", "truncated_normal")
        mean = nn.Dense(self.size, kernel_init=init, name="mean")(features)
        log_std = nn.Dense(self.size, kernel_init=init, name="log_std")(features)
        return Gaussian(mean, jnp.clip(log_std, *self.log_std_range))
