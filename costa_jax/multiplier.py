"""A Lagrange multiplier driven by a PID rule."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array


class PidMultiplier(NamedTuple):
    value: Array
    integral: Array
    excess: Array

    @classmethod
    def start(cls, value: Array) -> Self:
        return cls(value, value, jnp.zeros_like(value))

    def update(
        self,
        excess: Array,
        proportional: float,
        integral: float,
        derivative: float,
        bounds: tuple[float, float] = (0, jnp.inf),
    ) -> "PidMultiplier":
        """Follow the cost's `excess` over its target. Only a rising cost has a derivative term."""
        accumulated = jnp.clip(self.integral + integral * excess, *bounds)
        rise = jnp.maximum(excess - self.excess, 0)
        value = jnp.clip(proportional * excess + accumulated + derivative * rise, *bounds)
        return PidMultiplier(value, accumulated, excess)


def pid_optimizer(
    gains: tuple[float, float, float], bounds: tuple[float, float]
) -> optax.GradientTransformation:
    """The rule in Adam's place, for one array of multipliers whose gradient is minus the excess."""

    def init(params: optax.Params) -> PidMultiplier:
        return PidMultiplier.start(*jax.tree.leaves(params))

    def update(
        grads: optax.Updates, state: PidMultiplier, params: optax.Params
    ) -> tuple[optax.Updates, PidMultiplier]:
        (gradient,) = jax.tree.leaves(grads)
        state = state.update(-gradient, *gains, bounds)
        return jax.tree.map(lambda x: state.value - x, params), state

    return optax.GradientTransformation(init, update)
