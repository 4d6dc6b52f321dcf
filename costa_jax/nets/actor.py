"""The policy that training produces: a tanh-Gaussian on [observation, context]."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from costa_jax.nets.gaussian import Gaussian, GaussianMlp
from costa_jax.nets.mlp import Net


class Actor(Net):
    """With two `ends`, one trunk has a careful output and a bold one."""

    hidden: tuple[int, ...]
    action_size: int
    ends: int = 1
    activation: Callable[[Array], Array] = nn.relu
    learns_std: bool = True

    def setup(self) -> None:
        size = self.ends * self.action_size
        log_std_range = (-5, 2) if self.learns_std else None
        self.gaussian = GaussianMlp(self.hidden, size, log_std_range, self.activation)

    def __call__(
        self, obs: Array, context: Array, boldness: Array | float = 0.0, noise: Array | None = None
    ) -> Array:
        """The action on the line through the careful end (0) and the bold (1)."""

        def between_ends(outputs: Array) -> Array:
            ends = jnp.split(outputs, self.ends, axis=-1)
            return ends[0] + jnp.asarray(boldness)[..., None] * (ends[-1] - ends[0])

        policy = Gaussian(*map(between_ends, self.gaussian(obs, context)))
        return jnp.tanh(policy.mean if noise is None else policy.sample(noise))

    def distribution(self, obs: Array, context: Array) -> Gaussian:
        """A one-ended actor's actions before their tanh."""
        return self.gaussian(obs, context)
