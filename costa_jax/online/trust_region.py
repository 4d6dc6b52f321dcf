"""The policy step of TRPO (Schulman et al., 2015) and of CPO (Achiam et al., 2017)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import cg

from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import Params
from costa_jax.online.constrained_step import constrained_step, step_to_edge


class Samples(NamedTuple):
    """Steps [row, ...] that the policy took before the update."""

    obs: Array
    action: Array
    log_prob: Array
    advantage: Array
    cost_advantage: Array
    valid: Array


class Effect(NamedTuple):
    """What a step in the policy's parameters does, on the samples."""

    reward: Array  # The surrogate's rise.
    cost: Array
    kl: Array


@dataclass(frozen=True)
class TrustRegion:
    """With an `overspend`, the cost per step above its limit, it is CPO. Without, it is TRPO."""

    max_kl: float = 0.01
    damping: float = 0.1
    conjugate_steps: int = 10
    fisher_stride: int = 1  # The Fisher matrix is of every Nth sample.
    search_factor: float = 0.8
    search_tries: int = 10

    def update(
        self,
        policy: Callable[[Params, Array], Gaussian],
        params: Params,
        samples: Samples,
        overspend: Array | None = None,
    ) -> Params:
        start, unravel = ravel_pytree(params)

        def effect_on(batch: Samples) -> Callable[[Array], Effect]:
            before = policy(params, batch.obs)
            count = jnp.maximum(batch.valid.sum(), 1)

            def ratio(policy: Gaussian) -> Array:
                return jnp.exp(policy.log_prob(batch.action) - batch.log_prob)

            def effect(step: Array) -> Effect:
                after = policy(unravel(start + step), batch.obs)
                change = ratio(after) - ratio(before)
                each = change * batch.advantage, change * batch.cost_advantage, before.kl_to(after)
                return Effect(*(jnp.sum(x, where=batch.valid) / count for x in each))

            return effect

        rest = jnp.zeros_like(start)
        effect = effect_on(samples)
        sparse_effect = effect_on(jax.tree.map(lambda x: x[:: self.fisher_stride], samples))
        # Reverse over reverse, which serves a policy without forward mode too.
        _, fisher = jax.vjp(jax.grad(lambda step: sparse_effect(step).kl), rest)

        def curvature(step: Array) -> Array:
            return fisher(step)[0] + self.damping * step

        def natural_gradient(surrogate: Callable[[Array], Array]) -> Array:
            return cg(curvature, jax.grad(surrogate)(rest), maxiter=self.conjugate_steps)[0]

        gain = natural_gradient(lambda step: effect(step).reward)
        if overspend is None:
            step = step_to_edge(gain, curvature, self.max_kl)
        else:
            harm = natural_gradient(lambda step: effect(step).cost)
            step = constrained_step(gain, harm, overspend, curvature, self.max_kl)
        return unravel(start + self.line_search(step, effect, overspend))

    def line_search(
        self, step: Array, effect: Callable[[Array], Effect], overspend: Array | None
    ) -> Array:
        """The first ever shorter step that is accepted, or none."""

        def is_refused(tries: Array) -> Array:
            shortened = self.search_factor**tries * step
            return (tries < self.search_tries) & ~self._accepts(effect(shortened), overspend)

        tries = jax.lax.while_loop(is_refused, lambda tries: tries + 1, jnp.int32(0))
        return jnp.where(tries < self.search_tries, self.search_factor**tries * step, 0)

    def _accepts(self, effect: Effect, overspend: Array | None) -> Array:
        """A policy that overspends may give up reward to recover."""
        trusted = effect.kl <= self.max_kl
        if overspend is None:
            return trusted & (effect.reward >= 0)
        safe = effect.cost <= jnp.maximum(-overspend, 0)
        return trusted & safe & ((effect.reward >= 0) | (overspend >= 0))
