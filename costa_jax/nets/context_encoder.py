"""The context encoder: gated pooling over a set of transitions."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from costa_jax.datasets.transition import Transition
from costa_jax.nets.mlp import Linear, Mlp, Net


class ContextEncoder(Net):
    hidden: tuple[int, ...]
    size: int

    @nn.compact
    def __call__(self, steps: Transition, valid: Array | None = None) -> Array:
        """Embed transitions [..., transition] as contexts [..., size], less any not `valid`."""
        trunk = Mlp(self.hidden, name="trunk")
        features = trunk(steps.obs, steps.action, steps.next_obs, steps.cost[..., None])
        weights = nn.softmax(Linear(1, name="gate")(features)[..., 0], where=valid)
        pooled = jnp.sum(weights[..., None] * features, axis=-2)
        return jnp.tanh(Linear(self.size, name="out")(pooled))
