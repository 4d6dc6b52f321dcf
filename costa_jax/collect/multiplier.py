"""A Lagrange multiplier driven by a PID rule."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array


class PidMultiplier(NamedTuple):
    value: Array
    integral: Array
    excess: Array

    @classmethod
    def start(cls, value: Array) -> Self:
        return cls(value, value, jnp.zeros_like(value))

    def update(
        self, excess: Array, proportional: float, integral: float, derivative: float
    ) -> "PidMultiplier":
        """Follow the cost's `excess` over its target. Only a rising cost has a derivative term."""
        accumulated = jnp.maximum(self.integral + integral * excess, 0)
        rise = jnp.maximum(excess - self.excess, 0)
        value = jnp.maximum(proportional * excess + accumulated + derivative * rise, 0)
        return PidMultiplier(value, accumulated, excess)
