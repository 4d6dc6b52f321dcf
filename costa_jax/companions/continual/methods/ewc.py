"""EWC, elastic weight consolidation (Kirkpatrick et al., 2017).

A weight matters by its Fisher information.
"""

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.continual.methods.sampled import SampledImportance
from costa_jax.companions.continual.multitask import Rows
from costa_jax.companions.continual.networks import Weights

_FLOOR = 1e-5


class Ewc(SampledImportance):
    def of_sample(self, shared: Weights, weights: Weights, row: Rows) -> Weights:
        step, task = row
        sac = self.sac

        def outputs(shared: Weights) -> Array:
            """The squares of their derivatives sum to the Fisher information."""
            mean, log_std = sac.policy(weights | shared, task, step.obs)
            mean = jnp.tanh(mean) if sac.config.ewc_squashed_mean else mean
            std = jnp.exp(log_std)
            scale = jax.lax.stop_gradient(jax.lax.rsqrt(std**2 + 1e-6))
            value = sac.values(weights | shared, task, step.obs, step.action).sum(keepdims=True)
            return jnp.concatenate([scale * mean, 2**0.5 * scale * std, value])

        return {
            name: jnp.maximum(jnp.sum(slopes**2, axis=0), _FLOOR * name.startswith("actor"))
            for name, slopes in jax.jacrev(outputs)(shared).items()
        }
