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
    def fit(cls, values: Array, valid: Array | None = None) -> Self:
        """The statistics of the values [..., feature] that are `valid` [...]."""
        over = _over(values, valid)
        low = jnp.min(values, initial=jnp.inf, **over)
        high = jnp.max(values, initial=-jnp.inf, **over)
        mean, std = jnp.mean(values, **over), jnp.std(values, **over)
        steady = 1e-6 * jnp.maximum(abs(mean), 1)
        return cls(mean, jnp.where(is_constant(mean, std), steady, std), low, high)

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
    def fit(cls, values: Array, valid: Array | None = None) -> Self:
        over = _over(values, valid)
        _, _, low, high = Scale.fit(values, valid)
        is_flag = jnp.all((values == low) | (values == high), **over)

        def stop(end: Array, otherwise: float) -> Array:
            is_stop = is_flag | (jnp.mean(values == end, **over) >= _STOP_SHARE)
            return jnp.where(is_stop, end, otherwise)

        return cls(stop(low, -_NO_STOP), stop(high, _NO_STOP), is_flag)

    def hold(self, values: Array) -> Array:
        nearer = jnp.where(values - self.low < self.high - values, self.low, self.high)
        return jnp.where(self.is_flag, nearer, jnp.clip(values, self.low, self.high))


def _over(values: Array, valid: Array | None) -> dict[str, Any]:
    where = None if valid is None else valid[..., None]
    return {"axis": tuple(range(values.ndim - 1)), "where": where}
