"""Your own learner: behaviour cloning of the best safe episodes, given the task's context.

costa run cheetah-walk-safe --plugin examples/own_learner.py --learner cloning
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

import costa_jax


class Cloning(costa_jax.Learner):
    learning_rate: float = 3e-3

    @property
    def net(self) -> nn.Module:
        layers = [x for width in self.settings.hidden for x in (nn.Dense(width), nn.silu)]
        return nn.Sequential([*layers, nn.Dense(self.problem.action_size)])

    def sample_rows(self, task: Any, key: Array) -> tuple[Array, None]:
        return task.exemplar_rows(key, self.settings.batch_size, 1)[:, 0], None

    def init(self, key: Array, batch: Any) -> Any:
        params = self.net.init(key, joined(batch.steps.obs, batch.context))
        return params, optax.adam(self.learning_rate).init(params)

    def update(self, state: Any, batch: Any, key: Array) -> tuple[Any, dict[str, Array]]:
        def loss(params: Any) -> Array:
            action = self.act((params, None), batch.steps.obs, batch.context, 0.0, None)
            return jnp.mean((action - batch.steps.action) ** 2)

        params, moments = state
        error, grads = jax.value_and_grad(loss)(params)
        updates, moments = optax.adam(self.learning_rate).update(grads, moments)
        return (optax.apply_updates(params, updates), moments), {"error": error}

    def act(self, state: Any, obs: Array, context: Array, boldness: Any, noise: Any) -> Array:
        mean: Any = self.net.apply(state[0], joined(obs, context))
        return jnp.tanh(mean if noise is None else mean + noise)


def joined(obs: Array, context: Array) -> Array:
    context = jnp.broadcast_to(context, (*obs.shape[:-1], context.shape[-1]))
    return jnp.concatenate([obs, context], axis=-1)


costa_jax.register_learner("cloning", Cloning)
