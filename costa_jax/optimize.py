"""Parameters with their optimiser's state, and the gradient step that every learner takes."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import optax
from jax import Array

Metrics = dict[str, Array]


class Trainable(NamedTuple):
    params: Any
    optimizer_state: Any

    @classmethod
    def create(cls, params: Any, optimizer: optax.GradientTransformation) -> Self:
        return cls(params, optimizer.init(params))

    def descend(
        self, loss: Callable[[Any], tuple[Array, Metrics]], optimizer: optax.GradientTransformation
    ) -> tuple["Trainable", Metrics]:
        """Take one step down `loss(params) -> (value, metrics)`."""
        grads, metrics = jax.grad(loss, has_aux=True)(self.params)
        updates, optimizer_state = optimizer.update(grads, self.optimizer_state, self.params)
        return Trainable(optax.apply_updates(self.params, updates), optimizer_state), metrics
