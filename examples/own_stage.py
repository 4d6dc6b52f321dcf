"""A rule with a model of its own: choose the training task that best explains the hidden one.

costa run cheetah-walk-safe --plugin examples/own_stage.py --rule best-fit
"""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

import costa_jax

OPTIMIZER = optax.adam(3e-3)


class Outcomes(costa_jax.Stage):
    """For each training task, a network that predicts a step's reward and whether it costs."""

    @property
    def net(self) -> nn.Module:
        return nn.Sequential([nn.Dense(64), nn.swish, nn.Dense(2)])

    def init(self, key: Array) -> Any:
        inputs = jnp.zeros(2 * self.problem.obs_size + self.problem.action_size)
        keys = jax.random.split(key, self.problem.tasks)
        params = jax.vmap(self.net.init, (0, None))(keys, inputs)
        return params, OPTIMIZER.init(params)

    def update(self, state: Any, batch: Any, inputs: Any) -> tuple[Any, dict[str, Array]]:
        params, moments = state
        loss, grads = jax.value_and_grad(lambda x: jax.vmap(self.errors)(x, batch).mean())(params)
        updates, moments = OPTIMIZER.update(grads, moments)
        return (optax.apply_updates(params, updates), moments), {"loss": loss}

    def errors(self, params: Any, steps: Any) -> Array:
        """How badly one task's network predicts each of some steps."""
        inputs = jnp.concatenate([steps.obs, steps.action, steps.next_obs], axis=-1)
        reward, logit = jnp.unstack(jnp.asarray(self.net.apply(params, inputs)), axis=-1)
        costly = self.problem.limit.load(steps.cost) > 0
        return jnp.log1p((reward - steps.reward) ** 2) + nn.softplus(
            jnp.where(costly, -logit, logit)
        )


class BestFit(costa_jax.Rule):
    """Its state is the summed error of each training task's network."""

    needs = ("outcomes",)

    def init(self, key: Array) -> Array:
        return jnp.zeros(len(self.agent.offline_contexts))

    def update(self, state: Array, episode: Any) -> Array:
        stage, (params, _) = self.agent.trained("outcomes")
        errors = jax.vmap(stage.errors, (0, None))(params, self.agent.scale(episode.steps))
        return state + errors.sum(axis=1, where=episode.valid)

    def decide(self, state: Array) -> costa_jax.Decision:
        context = self.agent.offline_contexts.mean(axis=1)[state.argmin()]
        choice = costa_jax.Choice(context, self.boldness)
        return costa_jax.Decision(attempt=choice, kept=choice)


costa_jax.register_stage("outcomes", Outcomes)
costa_jax.register_rule("best-fit", BestFit)
