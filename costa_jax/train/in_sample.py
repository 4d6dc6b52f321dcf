"""The in-sample learner: expectile critics, and an actor that imitates the best safe steps."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient

from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics
from costa_jax.train.policy import BehaviourKl, PolicyBatch, PolicyLearner


def expectile_loss(residual: Array, expectile: float) -> Array:
    """Least where the residuals' weighted mean is 0, with weight `expectile` on those above."""
    return jnp.mean(jnp.abs(expectile - (residual <= 0)) * residual**2)


def imitation_weights(advantage: Array, imitable: Array, max_weight: float) -> Array:
    """Exponentiate advantages [task, batch] in units of each task's standard deviation."""
    scaled = advantage / (advantage.std(axis=-1, keepdims=True) + 1e-6)
    return imitable * jnp.exp(jnp.minimum(scaled, jnp.log(max_weight)))


class InSample(PolicyLearner):
    """The critics and the values each stack two networks: reward, then cost."""

    @property
    def optimizer(self) -> optax.GradientTransformation:
        rate, steps = self.config.in_sample.learning_rate, self.config.policy.steps
        return optax.adam(optax.cosine_decay_schedule(rate, steps))

    def init_params(self, key: Array, obs: Array, context: Array, action: Array) -> Params:
        critic_key, value_key = jax.random.split(key)
        return {
            "critics": self.ensemble(2).init(critic_key, obs, context, action),
            "values": self.ensemble(2).init(value_key, obs, context),
        }

    def loss(
        self,
        params: Params,
        target_critics: Params,
        batch: PolicyBatch,
        key: Array,
        step: Array,
        behaviour_kl: BehaviourKl,
    ) -> tuple[Array, Metrics]:
        config, steps, pair = self.config.in_sample, batch.steps, self.ensemble(2)
        values = pair.apply(params["values"], steps.obs, batch.context)
        targets = pair.apply(target_critics, steps.obs, batch.context, steps.action)
        reward_advantage, cost_advantage = targets - values

        advantage = stop_gradient(reward_advantage - config.cost_weight * cost_advantage)
        weights = imitation_weights(advantage, batch.imitable, config.max_weight)
        action = self.actor.apply(params["actor"], steps.obs, batch.context)

        reward_loss, cost_loss = self._critic_losses(params, batch)
        losses = {
            "actor_loss": jnp.mean(weights * jnp.sum((action - steps.action) ** 2, axis=-1)),
            "reward_critic_loss": reward_loss,
            "cost_critic_loss": cost_loss,
            "reward_value_loss": expectile_loss(reward_advantage, config.reward_expectile),
            "cost_value_loss": expectile_loss(cost_advantage, config.cost_expectile),
        }
        levels = {"reward_value": values[0].mean(), "cost_value": values[1].mean()}
        return optax.tree.sum(losses), losses | levels

    def _critic_losses(self, params: Params, batch: PolicyBatch) -> Array:
        """Q fits signal + discount · V(s'), through time-outs too."""
        steps, pair, gate = batch.steps, self.ensemble(2), self.config.in_sample.cost_gate
        future = pair.apply(stop_gradient(params["values"]), steps.next_obs, batch.context)
        if gate is not None:
            future = future.at[0].multiply(future[1] <= gate)
        signals = jnp.stack([steps.reward, steps.cost])
        backups = signals + self.config.policy.discount * ~steps.terminated * future
        estimates = pair.apply(params["critics"], steps.obs, batch.context, steps.action)
        return jnp.mean((estimates - backups) ** 2, axis=(1, 2))
