"""Standardising observations."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from costa_jax.datasets.transition import Transition


class Normalizer(NamedTuple):
    mean: Array
    variance: Array

    @classmethod
    def identity(cls, size: int) -> Self:
        return cls(jnp.zeros(size), jnp.ones(size))

    @classmethod
    def fit(cls, obs: Array, valid: Array) -> Self:
        """The moments of the observations [..., obs] that are `valid` [...]."""
        axes = tuple(range(valid.ndim))
        where = valid[..., None]
        return cls(jnp.mean(obs, axes, where=where), jnp.var(obs, axes, where=where))

    def blend(self, other: "Normalizer", share: Array) -> "Normalizer":
        """The moments of a mixture that is `share` of `other`."""
        shift = other.mean - self.mean
        within = (1 - share) * self.variance + share * other.variance
        return Normalizer(self.mean + share * shift, within + share * (1 - share) * shift**2)

    def scale(self, obs: Array) -> Array:
        # The floor keeps a constant feature, such as the cheetah's y, from being blown up.
        return (obs - self.mean) / jnp.sqrt(jnp.maximum(self.variance, 1e-4))

    def prepare(self, steps: Transition) -> Transition:
        """Steps as the networks see them: scaled observations, and actions as they were applied."""
        return steps._replace(
            obs=self.scale(steps.obs),
            action=jnp.clip(steps.action, -1, 1),
            next_obs=self.scale(steps.next_obs),
        )
