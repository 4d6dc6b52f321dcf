"""Standardising observations."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from costa_jax.datasets.transition import Transition

LEAST_VARIANCE = 1e-4


class Normalizer(NamedTuple):
    """Running moments. Their floor keeps a feature that has not moved yet from being blown up."""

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
        return (obs - self.mean) / jnp.sqrt(jnp.maximum(self.variance, LEAST_VARIANCE))


class Standardizer(NamedTuple):
    """The moments of whole logs. It has no floor, so that their units make no difference."""

    mean: Array
    variance: Array

    @classmethod
    def identity(cls, size: int) -> Self:
        return cls(*Normalizer.identity(size))

    @classmethod
    def fit(cls, obs: Array, valid: Array) -> Self:
        """Of the observations [task, row, obs] that are `valid`. Each task's first row is."""
        first = obs[0, 0]  # Sums about it keep their digits, however far it is from 0.
        shift, variance = Normalizer.fit(obs - first, valid)
        mean = first + shift
        steady = LEAST_VARIANCE * jnp.maximum(abs(mean), 1) ** 2
        return cls(mean, jnp.where(is_constant(mean, jnp.sqrt(variance)), steady, variance))

    def scale(self, obs: Array) -> Array:
        return (obs - self.mean) / jnp.sqrt(self.variance)

    def prepare(self, steps: Transition) -> Transition:
        """Steps as the networks see them: scaled observations, and actions as they were applied."""
        return steps._replace(
            obs=self.scale(steps.obs),
            action=jnp.clip(steps.action, -1, 1),
            next_obs=self.scale(steps.next_obs),
        )


def is_constant(mean: Any, deviation: Any) -> Any:
    """Whether a feature varies by no more than rounding does, as the cheetah's y."""
    return deviation <= 1e-7 * abs(mean) + 1e-12
