"""MAS, memory-aware synapses (Aljundi et al., 2018).

A weight matters by how much it moves the outputs' size.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.companions.continual.methods.sampled import SampledImportance
from costa_jax.companions.continual.multitask import Rows
from costa_jax.companions.continual.networks import Weights


class Mas(SampledImportance):
    def of_sample(self, shared: Weights, weights: Weights, row: Rows) -> Weights:
        step, task = row

        def size(shared: Weights) -> Array:
            mean, log_std = self.sac.policy(weights | shared, task, step.obs)
            values = self.sac.values(weights | shared, task, step.obs, step.action)
            return optax.tree.norm((jnp.tanh(mean), log_std, values), squared=True)

        return jax.tree.map(jnp.abs, jax.grad(size)(shared))
