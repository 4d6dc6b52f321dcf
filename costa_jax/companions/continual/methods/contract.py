"""What a method may change about SAC."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from costa_jax.companions.continual.multitask import MultiTaskSac, Rows
from costa_jax.companions.continual.networks import Weights, is_head
from costa_jax.optimize import Metrics

Draw = Callable[[int], Rows]  # So many transitions of the task that has just ended.
Gradient = Callable[[Rows], Weights]


@dataclass(frozen=True)
class Method:
    """Its `memory` is a pytree in the run's state. Each default leaves SAC as it is."""

    sac: MultiTaskSac

    def start(self, weights: Weights) -> tuple[Weights, Any]:
        """The weights to train, and the first memory."""
        return weights, None

    def in_use(self, weights: Weights, memory: Any, task: Array, key: Array | None) -> Weights:
        """The weights that the networks run with. Without a key, nothing is sampled."""
        return weights

    def penalty(self, weights: Weights, memory: Any, task: Array) -> Array:
        return jnp.zeros(())

    def steer(
        self, grads: Weights, memory: Any, task: Array, gradient: Gradient, key: Array
    ) -> tuple[Weights, Metrics]:
        """The gradient to follow, given SAC's on any other batch."""
        return grads, {}

    def movable(self, weights: Weights, memory: Any, task: Array) -> Weights:
        """Masks for those weights of which some entries must not change."""
        return {}

    def consolidate(
        self, weights: Weights, memory: Any, task: Array, draw: Draw
    ) -> tuple[Weights, Any]:
        """At a task's end, unless it is the last."""
        return weights, memory

    @property
    def retraining(self) -> int:
        """Updates on the finished task that follow `consolidate`."""
        return 0

    def protected(self, weights: Weights) -> Weights:
        """The shared weights of the actor, and of the critics if the settings say so."""
        owners = ("actor", "critic") if self.sac.config.regularize_critic else "actor"
        return {
            name: x for name, x in weights.items() if name.startswith(owners) and not is_head(name)
        }
