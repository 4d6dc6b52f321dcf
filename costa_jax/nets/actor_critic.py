"""The networks of an on-policy collector."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import Ensemble, Mlp, Net

# Values run to the hundreds, further than a tanh network's weights move in a short run.
VALUE_SCALE = 30.0


class ActorCritic(Net):
    """A Gaussian policy with a free log deviation, and values [reward and cost, ...]."""

    hidden: tuple[int, ...]
    action_size: int
    initial_std: float

    def setup(self) -> None:
        self.mean = Mlp(self.hidden, self.action_size, nn.tanh, output_scale=0.01)
        start = nn.initializers.constant(math.log(self.initial_std))
        self.log_std = self.param("log_std", start, (self.action_size,))
        self.critics = Ensemble(self.hidden, members=2, activation=nn.tanh)

    def __call__(self, obs: Array) -> tuple[Gaussian, Array]:
        return self.policy(obs), self.values(obs)

    def policy(self, obs: Array) -> Gaussian:
        return Gaussian(self.mean(obs), self.log_std)

    def values(self, obs: Array) -> Array:
        return VALUE_SCALE * self.critics(obs)


def value_errors(values: Array, targets: Array) -> Array:
    """Squared errors [row] of values [2, row] and targets [row, 2], in the network's units."""
    return jnp.sum(((values.T - targets) / VALUE_SCALE) ** 2, axis=-1)
