"""Collecting with TRPO, with or without a Lagrange multiplier, and with CPO."""

import optax
from jax import Array

from costa_jax.collect.collector import Collector, Samples
from costa_jax.nets.actor_critic import ActorCritic, value_errors
from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import Params
from costa_jax.online import trust_region
from costa_jax.optimize import Adam, Trainable


class Trpo(Collector):
    constrained = False

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """Of the values. The policy has no gradient in their loss, and so stays."""
        return Adam(self.config.value_learning_rate)

    def improve(
        self, model: Trainable, samples: Samples, overspend: Array, key: Array
    ) -> Trainable:
        config = self.config
        region = trust_region.TrustRegion(
            config.max_kl,
            config.damping,
            config.conjugate_steps,
            config.fisher_stride,
            config.search_factor,
            config.search_tries,
        )
        params = model.params["params"]
        moved = region.update(
            self._policy,
            {name: params[name] for name in ("mean", "log_std")},
            trust_region.Samples(*(getattr(samples, x) for x in trust_region.Samples._fields)),
            overspend.squeeze(0) if self.constrained else None,
        )
        model = model._replace(params={"params": params | moved})
        passes = config.value_epochs, config.value_minibatches
        return self.fit(model, self._value_loss, samples, key, *passes)

    def _policy(self, params: Params, obs: Array) -> Gaussian:
        return self.net.apply({"params": params}, obs, method=ActorCritic.policy)

    def _value_loss(self, params: Params, batch: Samples) -> Array:
        values = self.net.apply(params, batch.obs, method=ActorCritic.values)
        return batch.mean(value_errors(values, batch.value_targets))


class Cpo(Trpo):
    """On a group of one task."""

    constrained = True
