"""PPO, with or without a Lagrange multiplier."""

import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.collect.collector import Collector, Samples
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Trainable


def clipped_surrogate(ratio: Array, advantage: Array, clip: float) -> Array:
    return jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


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
        return self.fit(model, self.loss, samples, key, self.config.epochs, self.config.minibatches)

    def loss(self, params: Params, batch: Samples) -> Array:
        policy, values = self.net.apply(params, batch.obs)
        surrogate = clipped_surrogate(batch.ratio(policy), batch.advantage, self.config.clip)
        entropy = self.config.entropy_weight * policy.log_std.sum()
        return batch.mean(batch.value_errors(values) - surrogate) - entropy
