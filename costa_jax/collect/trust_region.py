"""TRPO, with or without a Lagrange multiplier, and CPO."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import cg

from costa_jax.collect.collector import Collector, Samples
from costa_jax.collect.constrained_step import Curvature, constrained_step, step_to_edge
from costa_jax.nets.actor_critic import ActorCritic
from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Trainable


class Effect(NamedTuple):
    """What a step in the policy's parameters does, on the samples."""

    reward: Array  # The surrogate's rise.
    cost: Array
    kl: Array


class Trpo(Collector):
    @property
    def optimizer(self) -> optax.GradientTransformation:
        """Of the values. The policy has no gradient in their loss, and so stays."""
        return optax.adam(self.config.value_learning_rate)

    def improve(
        self, model: Trainable, samples: Samples, overspend: Array, key: Array
    ) -> Trainable:
        config, params = self.config, model.params["params"]
        start, unravel = ravel_pytree({name: params[name] for name in ("mean", "log_std")})

        def moved(step: Array) -> Params:
            return {"params": params | unravel(start + step)}

        def effect_on(batch: Samples) -> Callable[[Array], Effect]:
            before = self._policy(model.params, batch)

            def effect(step: Array) -> Effect:
                after = self._policy(moved(step), batch)
                change = batch.ratio(after) - batch.ratio(before)
                rises = change * batch.advantage, change * batch.cost_advantage
                return Effect(*map(batch.mean, (*rises, before.kl_to(after))))

            return effect

        effect, rest = effect_on(samples), jnp.zeros_like(start)
        sparse_effect = effect_on(jax.tree.map(lambda x: x[:: config.fisher_stride], samples))
        # Reverse over reverse, because our layers have no forward mode on a CPU.
        _, fisher = jax.vjp(jax.grad(lambda step: sparse_effect(step).kl), rest)

        def curvature(step: Array) -> Array:
            return fisher(step)[0] + config.damping * step

        def natural_gradient(name: str) -> Array:
            gradient = jax.grad(lambda step: getattr(effect(step), name))(rest)
            return cg(curvature, gradient, maxiter=config.conjugate_steps)[0]

        step = self.propose(natural_gradient, curvature, overspend)
        step = self.search(step, lambda step: self.accepts(effect(step), overspend))
        passes = config.value_epochs, config.value_minibatches
        return self.fit(model._replace(params=moved(step)), self.value_loss, samples, key, *passes)

    def propose(
        self, natural_gradient: Callable[[str], Array], curvature: Curvature, overspend: Array
    ) -> Array:
        return step_to_edge(natural_gradient("reward"), curvature, self.config.max_kl)

    def accepts(self, effect: Effect, overspend: Array) -> Array:
        return (effect.kl <= self.config.max_kl) & (effect.reward >= 0)

    def search(self, step: Array, accepts: Callable[[Array], Array]) -> Array:
        """The first ever shorter step that is accepted, or none."""
        factor, tries = self.config.search_factor, self.config.search_tries
        failed = jax.lax.while_loop(
            lambda failed: (failed < tries) & ~accepts(factor**failed * step), lambda n: n + 1, 0
        )
        return jnp.where(failed < tries, factor**failed * step, 0)

    def value_loss(self, params: Params, batch: Samples) -> Array:
        values = self.net.apply(params, batch.obs, method=ActorCritic.values)
        return batch.mean(batch.value_errors(values))

    def _policy(self, params: Params, batch: Samples) -> Gaussian:
        return self.net.apply(params, batch.obs, method=ActorCritic.policy)


class Cpo(Trpo):
    """Constrained policy optimisation, on a group of one task."""

    def propose(
        self, natural_gradient: Callable[[str], Array], curvature: Curvature, overspend: Array
    ) -> Array:
        gain, harm = natural_gradient("reward"), natural_gradient("cost")
        return constrained_step(gain, harm, overspend.squeeze(0), curvature, self.config.max_kl)

    def accepts(self, effect: Effect, overspend: Array) -> Array:
        """A policy that overspends may give up reward to recover."""
        slack = -overspend.squeeze(0)
        safe = (effect.kl <= self.config.max_kl) & (effect.cost <= jnp.maximum(slack, 0))
        return safe & ((effect.reward >= 0) | (slack <= 0))
