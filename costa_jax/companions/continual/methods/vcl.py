"""VCL, variational continual learning (Nguyen et al., 2018).

One task's posterior over the actor is the next one's prior.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.companions.continual.methods.contract import Draw, Method
from costa_jax.companions.continual.networks import Weights, head_columns, is_head
from costa_jax.nets.gaussian import Gaussian

_SPREAD = "-log-variance"
_FIRST_LOG_VARIANCE = -6.0
Prior = dict[str, Gaussian]


def posterior(weights: Weights) -> Prior:
    """Each entry is a Gaussian of its own, on a last axis of 1."""
    return {
        name: Gaussian(mean[..., None], weights[name + _SPREAD][..., None] / 2)
        for name, mean in sorted(weights.items())
        if name + _SPREAD in weights
    }


class Vcl(Method):
    def start(self, weights: Weights) -> tuple[Weights, Prior]:
        dense = [name for name in weights if name.startswith("actor") and ":norm:" not in name]
        spreads = {
            name + _SPREAD: jnp.full_like(weights[name], _FIRST_LOG_VARIANCE) for name in dense
        }
        return weights | spreads, optax.tree.zeros_like(posterior(weights | spreads))

    def in_use(self, weights: Weights, memory: Prior, task: Array, key: Array | None) -> Weights:
        drawn = {
            name: each.choose(None if key is None else jax.random.fold_in(key, index))[..., 0]
            for index, (name, each) in enumerate(posterior(weights).items())
        }
        return {name: x for name, x in weights.items() if not name.endswith(_SPREAD)} | drawn

    def penalty(self, weights: Weights, memory: Prior, task: Array) -> Array:
        config = self.sac.config
        terms = []
        for name, each in posterior(weights).items():
            counts = (task > 0) | config.vcl_first_task_kl
            if is_head(name):
                counts = (
                    head_columns(weights[name], task, self.sac.tasks) & config.vcl_first_task_kl
                )
            terms.append(counts * each.kl_to(memory[name]))
        return config.reg_coef * optax.tree.sum(terms)

    def movable(self, weights: Weights, memory: Prior, task: Array) -> Weights:
        return {name: task == 0 for name in weights if name.startswith("actor:norm:")}

    def consolidate(
        self, weights: Weights, memory: Prior, task: Array, draw: Draw
    ) -> tuple[Weights, Prior]:
        return weights, memory | posterior(self.protected(weights))
