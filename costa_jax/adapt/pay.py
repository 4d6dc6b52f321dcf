"""What a hidden task pays for moving, fitted to its rewards as they come."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import optax
from jax import Array

_RIDGE = 0.01  # Of the inputs' variance. It keeps to the logs' pay where nothing else was tried.
_LEAST_GAIN = 0.05  # Of the variance of the logs' rewards.


class Pay(NamedTuple):
    """How its field differs from the logs'. A step's reward is the field times the velocity."""

    more: Any  # As a share of theirs.
    slope: Any  # [2]; the same everywhere.

    def of(self, field: Array) -> Array:
        """From the logs' field [2, ...]."""
        return (1 + self.more) * field + jnp.expand_dims(self.slope, range(1, field.ndim))


class Earnings(NamedTuple):
    """Sums over steps of the products of: the logs' pay, the velocity, any surplus, and 1."""

    products: Array  # [5, 5]

    @classmethod
    def none(cls) -> Self:
        return cls(jnp.zeros((5, 5)))

    def after(self, logged: Array, velocity: Array, reward: Array, valid: Array) -> "Earnings":
        rows = jnp.column_stack([logged, velocity, reward - logged, jnp.ones_like(reward)])
        rows = jnp.where(valid[:, None], rows, 0)
        return Earnings(self.products + rows.T @ rows)

    def fit(self) -> Pay:
        """Ridge regression of the surplus, which is kept only if it explains much of that."""
        moments = self.products / jnp.maximum(self.products[4, 4], 1)
        covariance = (moments - jnp.outer(moments[4], moments[4]))[:4, :4]
        inputs = covariance[:3, :3]
        a, b, c = inputs + (_RIDGE * jnp.trace(inputs) + 1e-6) * jnp.eye(3)
        # By Cramer's rule, since ONNX has no solver.
        adjugate = jnp.stack([jnp.cross(b, c), jnp.cross(c, a), jnp.cross(a, b)])
        weights = adjugate @ covariance[3, :3] / (a @ adjugate[0])
        gain = weights @ covariance[3, :3]
        pay = Pay(weights[0], weights[1:])
        differs = gain > jnp.maximum(covariance[3, 3] / 2, _LEAST_GAIN)
        return optax.tree.scale(differs, pay)
