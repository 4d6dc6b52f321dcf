"""L2: pull the shared weights to where the last task left them."""

from typing import NamedTuple

import optax
from jax import Array

from costa_jax.companions.continual.methods.contract import Draw, Method
from costa_jax.companions.continual.networks import Weights


class Anchor(NamedTuple):
    weights: Weights
    importance: Weights  # Summed over the finished tasks.


class L2(Method):
    def importance(self, weights: Weights, draw: Draw) -> Weights:
        return optax.tree.ones_like(self.protected(weights))

    def start(self, weights: Weights) -> tuple[Weights, Anchor]:
        shared = self.protected(weights)
        return weights, Anchor(shared, optax.tree.zeros_like(shared))

    def penalty(self, weights: Weights, memory: Anchor, task: Array) -> Array:
        terms = (
            x * (weights[name] - memory.weights[name]) ** 2 for name, x in memory.importance.items()
        )
        return self.sac.config.reg_coef * optax.tree.sum(list(terms))

    def consolidate(
        self, weights: Weights, memory: Anchor, task: Array, draw: Draw
    ) -> tuple[Weights, Anchor]:
        importance = optax.tree.add(memory.importance, self.importance(weights, draw))
        return weights, Anchor(self.protected(weights), importance)
