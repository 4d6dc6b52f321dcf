"""What EWC and MAS share: L2, with each weight's importance taken sample by sample."""

import math

import jax
import optax

from costa_jax.companions.continual.methods.contract import Draw
from costa_jax.companions.continual.methods.l2 import L2
from costa_jax.companions.continual.multitask import Rows
from costa_jax.companions.continual.networks import Weights

_AT_ONCE = 32  # Each sample's gradient is as large as the networks.


class SampledImportance(L2):
    def of_sample(self, shared: Weights, weights: Weights, row: Rows) -> Weights:
        """The importance of the `shared` among the weights."""
        raise NotImplementedError

    def importance(self, weights: Weights, draw: Draw) -> Weights:
        count = self.sac.config.importance_samples
        shared = self.protected(weights)

        def add(total: Weights, rows: Rows) -> tuple[Weights, None]:
            each = jax.vmap(lambda row: self.of_sample(shared, weights, row))(rows)
            return jax.tree.map(lambda total, x: total + x.sum(axis=0) / count, total, each), None

        size = math.gcd(count, _AT_ONCE)
        groups = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), draw(count))
        return jax.lax.scan(add, optax.tree.zeros_like(shared), groups)[0]
