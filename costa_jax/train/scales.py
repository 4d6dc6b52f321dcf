"""The sizes and the ends of logged features, which a learned model keeps to."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from costa_jax.datasets.normalizer import is_constant

_NO_STOP = 1e37  # A checkpoint holds only finite numbers.
_STOP_SHARE = 0.01  # A feature saturates if this share of its values is at an extreme.


class Scale(NamedTuple):
    mean: Array
    std: Array
    low: Array
    high: Array

    @classmethod
    def fit(cls, values: Array, valid: Array) -> Self:
        """The statistics of the `valid` values [task, row, feature]."""
        over: dict[str, Any] = {"axis": (0, 1), "where": valid[..., None]}
        low = jnp.min(values, initial=jnp.inf, **over)
        high = jnp.max(values, initial=-jnp.inf, **over)
        mean, std = jnp.mean(values, **over), jnp.std(values, **over)
        steady = 1e-6 * jnp.maximum(abs(mean), 1)
        return cls(mean, jnp.where(is_constant(mean, std), steady, std), low, high)

    @classmethod
    def of(cls, values: Array) -> Self:
        """The statistics of values [row, feature]."""
        return cls.fit(values[None], jnp.ones((1, len(values)), bool))

    def scale(self, values: Array) -> Array:
        return (values - self.mean) / self.std

    def restore(self, scaled: Array) -> Array:
        """Undo `scale`, clipped to the logs' range so that a rollout cannot run away."""
        return jnp.clip(self.mean + self.std * scaled, self.low, self.high)


class Stops(NamedTuple):
    """The bounds of saturating features, and which features only take two values."""

    low: Array
    high: Array
    is_flag: Array

    @classmethod
    def fit(cls, values: Array, valid: Array) -> Self:
        over: dict[str, Any] = {"axis": (0, 1), "where": valid[..., None]}
        _, _, low, high = Scale.fit(values, valid)
        is_flag = jnp.all((values == low) | (values == high), **over)

        def stop(end: Array, otherwise: float) -> Array:
            is_stop = is_flag | (jnp.mean(values == end, **over) >= _STOP_SHARE)
            return jnp.where(is_stop, end, otherwise)

        return cls(stop(low, -_NO_STOP), stop(high, _NO_STOP), is_flag)

    @classmethod
    def of(cls, values: Array) -> Self:
        return cls.fit(values[None], jnp.ones((1, len(values)), bool))

    def hold(self, values: Array) -> Array:
        nearer = jnp.where(values - self.low < self.high - values, self.low, self.high)
        return jnp.where(self.is_flag, nearer, jnp.clip(values, self.low, self.high))
