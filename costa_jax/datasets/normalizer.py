"""Standardising observations."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.datasets.transition import AnyArray, Transition

LEAST_VARIANCE = 1e-4


class Normalizer(NamedTuple):
    """Running moments. A variance floor keeps a feature that has not moved yet from blowing up."""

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
    """The moments of whole logs. It has no variance floor, so units make no difference."""

    mean: Array
    variance: Array

    @classmethod
    def identity(cls, size: int) -> Self:
        return cls(*Normalizer.identity(size))

    @classmethod
    def fit(cls, obs: Array, valid: Array) -> Self:
        """Fit the `valid` observations [task, row, obs]. The first row must be valid."""
        first = obs[0, 0]  # Centring on it keeps the digits of values that are far from 0.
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


def standard_scores(values: np.ndarray) -> np.ndarray:
    """Of values [row, feature], in float64. A constant feature scores 0."""
    mean, deviation = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
    return (values - mean) / np.where(is_constant(mean, deviation), np.inf, deviation)


def is_constant(mean: AnyArray, deviation: AnyArray) -> AnyArray:
    """Whether a feature varies by no more than rounding does, as the cheetah's y."""
    return deviation <= 1e-7 * abs(mean) + 1e-12
