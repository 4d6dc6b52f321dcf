"""Collecting with PPO, with or without a Lagrange multiplier."""

import optax
from jax import Array

from costa_jax.collect.collector import Collector, Samples
from costa_jax.nets.actor_critic import value_errors
from costa_jax.nets.mlp import Params
from costa_jax.online import ppo
from costa_jax.optimize import Trainable


class Ppo(Collector):
    @property
    def optimizer(self) -> optax.GradientTransformation:
        updates = self.iterations * self.config.epochs * self.config.minibatches
        rate = self.config.learning_rate
        schedule = optax.linear_schedule(rate, rate / 10, updates)
        return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule, eps=1e-5))

    def improve(
        self, model: Trainable, samples: Samples, overspend: Array, key: Array
    ) -> Trainable:
        config = self.config
        learner = ppo.Ppo(
            self._evaluate,
            self.optimizer,
            config.epochs,
            config.minibatches,
            config.clip,
            config.entropy_weight,
        )
        steps = ppo.Samples(
            samples.obs, samples.action, samples.log_prob, samples.advantage, samples.value_targets
        )
        return learner.update(model, steps, samples.valid, key)[0]

    def _evaluate(self, params: Params, batch: ppo.Samples) -> ppo.Terms:
        policy, values = self.net.apply(params, batch.obs)
        errors = value_errors(values, batch.value_target)
        return ppo.Terms(policy.log_prob(batch.action), policy.entropy(), errors)
