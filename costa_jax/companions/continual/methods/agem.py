"""A-GEM, averaged gradient episodic memory (Chaudhry et al., 2019).

It never follows a gradient that would raise the loss on a memory of earlier tasks.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.companions.continual.methods.contract import Draw, Gradient, Method
from costa_jax.companions.continual.networks import Weights
from costa_jax.online.replay import Buffer
from costa_jax.optimize import Metrics


def project(grads: Weights, reference: Weights) -> tuple[Weights, Array]:
    """The gradient less any part that opposes the reference, and whether it had one."""
    overlap = optax.tree.vdot(grads, reference)
    share = jnp.where(overlap < 0, overlap / optax.tree.vdot(reference, reference), 0)
    return optax.tree.add_scale(grads, -share, reference), overlap < 0


def distinct_rows(key: Array, size: Array, count: int) -> Array:
    """One row from each of `count` equal stretches. The memory is in random order already."""
    edges = jnp.arange(count + 1) * (size // count) + jnp.minimum(
        jnp.arange(count + 1), size % count
    )
    return jax.random.randint(key, (count,), edges[:-1], edges[1:])


class Agem(Method):
    def start(self, weights: Weights) -> tuple[Weights, Buffer]:
        rows = self.sac.config.episodic_mem_per_task * (self.sac.tasks - 1)
        return weights, Buffer.empty(self.sac.blank_row(), rows)

    def steer(
        self, grads: Weights, memory: Buffer, task: Array, gradient: Gradient, key: Array
    ) -> tuple[Weights, Metrics]:
        def steered() -> tuple[Weights, Array]:
            rows = distinct_rows(key, memory.size, self.sac.config.episodic_batch_size)
            return project(grads, gradient(memory.take(rows)))

        new, projected = jax.lax.cond(task > 0, steered, lambda: (grads, jnp.zeros((), bool)))
        return new, {"projected": projected.astype(float)}

    def consolidate(
        self, weights: Weights, memory: Buffer, task: Array, draw: Draw
    ) -> tuple[Weights, Buffer]:
        count = self.sac.config.episodic_mem_per_task
        return weights, memory.add(draw(count), jnp.ones(count, bool))
