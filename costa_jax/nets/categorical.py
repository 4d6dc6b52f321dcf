"""A choice among numbered actions."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

_NEVER = -1e9  # Finite, so that the entropy and its gradient are.


class Categorical(NamedTuple):
    log_probs: Array  # [..., action]

    @classmethod
    def of(cls, logits: Array, legal: Array | bool = True) -> Self:
        return cls(jax.nn.log_softmax(jnp.where(legal, logits, _NEVER)))

    @property
    def probs(self) -> Array:
        return jnp.exp(self.log_probs)

    def choose(self, key: Array | None) -> Array:
        """A sample, or without a key the likeliest action."""
        if key is None:
            return self.log_probs.argmax(axis=-1)
        return jax.random.categorical(key, self.log_probs)

    def log_prob(self, action: Array) -> Array:
        """Of numbered actions [...]."""
        return jnp.sum(self.log_probs * jax.nn.one_hot(action, self.log_probs.shape[-1]), axis=-1)

    def entropy(self) -> Array:
        return -jnp.sum(self.probs * self.log_probs, axis=-1)
