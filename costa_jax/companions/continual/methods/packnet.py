"""PackNet (Mallya and Lazebnik, 2018).

Each task keeps its largest weights for good, and frees the rest for later ones.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from costa_jax.companions.continual.methods.contract import Draw, Method
from costa_jax.companions.continual.networks import Weights, head_columns, is_head


class Owners(NamedTuple):
    of_kernels: Weights  # Each entry's task.
    pruned: Array  # Whether any task has ended, which freezes the biases and the layer norm.


class PackNet(Method):
    @property
    def retraining(self) -> int:
        return self.sac.config.packnet_retrain_steps

    def start(self, weights: Weights) -> tuple[Weights, Owners]:
        shared = self.protected(weights)
        owners = {
            name: jnp.zeros(x.shape, int) for name, x in shared.items() if name.endswith("kernel")
        }
        return weights, Owners(owners, jnp.zeros((), bool))

    def in_use(self, weights: Weights, memory: Owners, task: Array, key: Array | None) -> Weights:
        owners = memory.of_kernels
        return weights | {
            name: jnp.where(owners[name] <= task, weights[name], 0) for name in owners
        }

    def movable(self, weights: Weights, memory: Owners, task: Array) -> Weights:
        heads = {
            name: head_columns(x, task, self.sac.tasks)
            for name, x in weights.items()
            if is_head(name)
        }
        kernels = {name: owner == task for name, owner in memory.of_kernels.items()}
        return heads | dict.fromkeys(self.protected(weights), ~memory.pruned) | kernels

    def consolidate(
        self, weights: Weights, memory: Owners, task: Array, draw: Draw
    ) -> tuple[Weights, Owners]:
        left = self.sac.tasks - task
        weights = dict(weights)
        owners = {}
        for name, owner in memory.of_kernels.items():
            sizes = jnp.where(owner == task, jnp.abs(weights[name]), jnp.inf)
            threshold = jnp.sort(sizes.ravel())[jnp.sum(owner == task) * (left - 1) // left]
            freed = (owner == task) & (sizes <= threshold)
            weights[name] = jnp.where(freed, 0, weights[name])
            owners[name] = owner + freed
        return weights, Owners(owners, jnp.ones((), bool))
