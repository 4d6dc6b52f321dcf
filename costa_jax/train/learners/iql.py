"""IQL with a cost critic, which the settings call `in-sample`.

Expectile critics are asked only about logged actions: Kostrikov, Nair and Levine, "Offline
Reinforcement Learning with Implicit Q-Learning", 2022. The actor imitates the best safe steps by
AWR: Peng et al., "Advantage-Weighted Regression", 2019. It has two heads, called *ends*: a careful
one and a bold one. Boldness interpolates between them.
"""

from typing import Self

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient
from jax.typing import ArrayLike

from costa_jax import prng
from costa_jax.config.schema import Config, InSampleConfig
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.limit import in_limits, within
from costa_jax.datasets.transition import Transition
from costa_jax.nets.actor import Actor
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics
from costa_jax.train.learners.actor_critic import ActorCriticLearner, bellman_loss, imitation_rows
from costa_jax.train.learners.ladder import Ladder
from costa_jax.train.learners.learner import Batch
from costa_jax.train.problem import Problem

# Levels extrapolate past both heads, since logs seldom span the costs that users ask for.
_RUNGS = (-1.5, -1.0, -0.5, 0.0, 0.25, 0.5, 1.0, 1.5)


def expectile_loss(residual: Array, expectile: float) -> Array:
    """IQL's asymmetric squared loss, whose minimum is an expectile.

    Args:
        residual: Q - V, of any shape.
        expectile: The weight of positive residuals. The others get 1 - expectile.

    Returns:
        The weighted mean square.
    """
    return jnp.mean(jnp.abs(expectile - (residual <= 0)) * residual**2)


def imitation_weights(advantage: Array, merit: Array, max_weight: float) -> Array:
    """Weights [..., batch] that sum to 1: exp(merit + advantage in units of its deviation)."""
    scaled = advantage / (advantage.std(axis=-1, keepdims=True) + 1e-6)
    log_weights = jnp.minimum(scaled, jnp.log(max_weight)) + merit
    return jax.nn.softmax(log_weights, where=merit > -jnp.inf)


def awr_loss(
    action: Array, logged: Array, advantage: Array, max_weight: float, merit: ArrayLike = 0.0
) -> Array:
    """Advantage-weighted regression of the actor to the logged actions.

    Args:
        action: The actor's actions [..., batch, action].
        logged: The logged actions [..., batch, action].
        advantage: The advantages [..., batch]. They are divided by their deviation in the batch.
        max_weight: The cap on exp(advantage).
        merit: A further log-weight [..., batch] of each row.

    Returns:
        The mean squared error under the weights exp(merit + advantage), which sum to 1 in a batch.
    """
    weights = imitation_weights(advantage, jnp.asarray(merit), max_weight)
    return jnp.sum(weights * jnp.sum((action - logged) ** 2, axis=-1), axis=-1).mean()


class Iql(ActorCriticLearner):
    """The critics and the values each stack two networks: reward, then cost."""

    config: InSampleConfig

    @classmethod
    def of(cls, config: Config, problem: Problem) -> Self:
        return cls(config.policy, problem, config.in_sample)

    @property
    def actor(self) -> Actor:
        return Actor(
            self.settings.hidden,
            self.problem.action_size,
            ends=2,
            activation=jax.nn.silu,
            learns_std=False,
        )

    @property
    def ladder(self) -> Ladder:
        own_limit = self.problem.cost_limit
        growth = self.config.bold_limit
        return Ladder(_RUNGS, tuple(own_limit * growth**boldness for boldness in _RUNGS))

    def sample_rows(self, task: Dataset, key: Array) -> tuple[Array, Array]:
        """Draw a third of the rows each for the careful head, the bold head and the critics.

        The heads imitate few episodes, so a uniform batch would teach them little.
        """
        config = self.config
        episodes = task.episodes
        limit = self.problem.cost_limit
        bold = config.episode_return_weight * episodes.rank + jnp.log(episodes.length)
        careful = bold - config.episode_cost_weight * in_limits(episodes.cost, limit)
        affordable = episodes.imitable | within(episodes.cost, config.bold_limit * limit)
        allowed = jnp.stack([episodes.imitable, affordable])
        ends = jax.nn.softmax(jnp.stack([careful, bold]), where=allowed)
        return imitation_rows(task, key, ends, self.settings.batch_size)

    def prior_merit(self, steps: Transition) -> Array:
        """Unlabelled steps weigh as the worst episode's do, and costly ones are never imitated."""
        merit = jnp.where(steps.cost > 0, -jnp.inf, -self.config.episode_return_weight)
        return jnp.stack([merit, merit], axis=1)

    def init_params(self, key: Array, obs: Array, context: Array, action: Array) -> Params:
        critic_key, value_key = prng.split(key)
        return {
            "critics": self.ensemble(2).init(critic_key, obs, context, action),
            "values": self.ensemble(2).init(value_key, obs, context),
        }

    def loss(
        self, params: Params, target_critics: Params, batch: Batch, key: Array
    ) -> tuple[Array, Metrics]:
        config = self.config
        steps = batch.steps
        pair = self.ensemble(2)
        values = pair.apply(params["values"], steps.obs, batch.context)
        # Gradients stop at the inputs, so that nothing is kept for a backward pass.
        targets = pair.apply(
            *stop_gradient((target_critics, steps.obs, batch.context, steps.action))
        )
        advantages = reward_advantage, cost_advantage = targets - values

        reward_loss, cost_loss = self._critic_losses(params, batch)
        losses = {
            "actor_loss": self._actor_loss(params, *stop_gradient((batch, *advantages))),
            "reward_critic_loss": reward_loss,
            "cost_critic_loss": cost_loss,
            "reward_value_loss": expectile_loss(reward_advantage, config.reward_expectile),
            "cost_value_loss": expectile_loss(cost_advantage, config.cost_expectile),
        }
        levels = {"reward_value": values[0].mean(), "cost_value": values[1].mean()}
        return optax.tree.sum(losses), losses | levels

    def _actor_loss(
        self, params: Params, batch: Batch, reward_advantage: Array, cost_advantage: Array
    ) -> Array:
        """Regress each head to the logged actions. Only the careful one weighs a step's cost."""
        config = self.config
        steps = batch.steps
        careful = config.reward_weight * reward_advantage - config.cost_weight * cost_advantage
        advantages = jnp.stack([careful, reward_advantage])
        ends = jnp.array([0.0, 1.0])[:, None, None]
        actions = self.actor.apply(params["actor"], steps.obs, batch.context, ends)
        merit = batch.merit.swapaxes(0, 1)  # [end, task, batch]
        return awr_loss(actions, steps.action, advantages, config.max_weight, merit)

    def _critic_losses(self, params: Params, batch: Batch) -> Array:
        """Q fits signal + discount · V(s'), through time-outs too."""
        steps = batch.steps
        pair = self.ensemble(2)
        future = pair.apply(*stop_gradient((params["values"], steps.next_obs, batch.context)))
        if (gate := self.config.cost_gate) is not None:
            future = future.at[0].multiply(future[1] * self.problem.critic_units[1] <= gate)
        elif (share := self.config.gate_share) is not None:
            future = future.at[0].multiply(in_limits(future[1], self.critic_limit) <= share)
        signals = jnp.stack([steps.reward, steps.cost])
        estimates = pair.apply(params["critics"], steps.obs, batch.context, steps.action)
        by_signal = jax.vmap(bellman_loss, (0, 0, 0, None, None))
        return by_signal(estimates, signals, future, steps.terminated, self.settings.discount)
