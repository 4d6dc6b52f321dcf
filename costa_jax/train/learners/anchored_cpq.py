"""CPQ with its actor held to the logs' safe episodes, so that it learns in minutes.

The critics are CPQ's, and so is the actor's gate: it seeks reward only where the cost value is
low. The anchor is TD3+BC's (Fujimoto and Gu, 2021). Each term is in units of its own spread in the
task's batch, so no weight depends on the size of rewards, costs or a logging policy's noise.
"""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient

from costa_jax import prng
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.transition import Transition
from costa_jax.nets.actor import Actor
from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics
from costa_jax.train.learners.actor_critic import bellman_loss, imitation_rows
from costa_jax.train.learners.cpq import OOD_TARGET, CpqCritics, ood_loss
from costa_jax.train.learners.learner import Batch


def unknown_actions(kl: Array, logged_kl: Array, quantile: float) -> Array:
    """Whether each KL [task, row] is above that quantile of the task's logged actions' KL."""
    return kl > jnp.quantile(logged_kl, quantile, axis=-1, keepdims=True)


def _in_spreads(value: Array, logged_value: Array) -> Array:
    return value / stop_gradient(jnp.std(value - logged_value, axis=-1, keepdims=True) + 1e-6)


class AnchoredCpq(CpqCritics):
    """Its cost critic is discounted, and bootstraps through time-outs."""

    @property
    def actor(self) -> Actor:
        return Actor(self.settings.hidden, self.problem.action_size, activation=jax.nn.silu)

    @property
    def target_rate(self) -> float:
        return self.config.target_rate

    @property
    def gate(self) -> float:
        """The highest cost value at which reward counts."""
        limit = self.critic_limit
        return self.config.gate_share * (limit + (limit == 0))

    def sample_rows(self, task: Dataset, key: Array) -> tuple[Array, Array]:
        """Draw half the rows from the episodes to imitate, and half uniformly for the critics."""
        episodes = task.episodes
        # The very best episodes take risks, so they weigh no more than the median one.
        merit = self.config.episode_return_weight * jnp.minimum(2 * episodes.rank, 1)
        anchor = jax.nn.softmax(merit + jnp.log(episodes.length), where=episodes.imitable)
        return imitation_rows(task, key, anchor[None], self.settings.batch_size)

    def prior_merit(self, steps: Transition) -> Array:
        """Unlabelled steps train the critics, and are never imitated."""
        return jnp.full_like(steps.reward, -jnp.inf)[:, None]

    def loss(
        self, params: Params, target_critics: Params, batch: Batch, key: Array
    ) -> tuple[Array, Metrics]:
        steps = batch.steps
        fixed = stop_gradient(batch)
        own_noise, next_noise, proposal_noise = prng.normal(key, (3, *steps.action.shape))
        policy, next_policy = (
            self.actor.apply(params["actor"], obs, fixed.context, method=Actor.distribution)
            for obs in (steps.obs, steps.next_obs)
        )
        next_action, _ = stop_gradient(next_policy.squashed_sample(next_noise))
        following = target_critics, steps.next_obs, fixed, next_action
        next_cost = jax.nn.relu(self.cost_value(*following))
        next_reward = self.reward_values(*following).min(axis=0) * (next_cost <= self.gate)

        rewards = self.reward_values(params["critics"], steps.obs, batch, steps.action)
        cost = self.cost_value(params["critics"], steps.obs, batch, steps.action)
        future = steps.terminated, self.settings.discount
        losses = {
            "reward_critic_loss": 2 * bellman_loss(rewards, steps.reward, next_reward, *future),
            "cost_critic_loss": bellman_loss(cost, steps.cost, next_cost, *future),
        }
        logged = rewards.min(axis=0), cost
        losses["actor_loss"], metrics = self._actor_loss(params, fixed, policy, own_noise, *logged)
        if self.config.ood_term:
            proposal, _ = stop_gradient(policy.squashed_sample(proposal_noise))
            losses["ood_loss"], metrics["ood_share"] = self._ood_term(params, fixed, proposal)
        return optax.tree.sum(losses), losses | metrics

    def _actor_loss(
        self,
        params: Params,
        batch: Batch,
        policy: Gaussian,
        noise: Array,
        logged_reward: Array,
        logged_cost: Array,
    ) -> tuple[Array, Metrics]:
        """The KL to a Gaussian around the logged action, less the gated value."""
        config = self.config
        steps = batch.steps
        action, log_prob = policy.squashed_sample(noise)
        critics = stop_gradient(params["critics"])
        reward = self.reward_values(critics, steps.obs, batch, action).min(axis=0)
        cost = self.cost_value(critics, steps.obs, batch, action)
        safe = cost <= self.gate
        value = jnp.where(
            safe,
            config.reward_pull * _in_spreads(reward, logged_reward),
            -config.cost_pull * _in_spreads(cost, logged_cost),
        )
        weights = jax.nn.softmax(batch.merit[:, 0], where=batch.merit[:, 0] > -jnp.inf)
        errors = jnp.mean((jnp.tanh(policy.mean) - steps.action) ** 2, axis=-1)
        variance = stop_gradient(jnp.sum(weights * errors, axis=-1, keepdims=True)) + 1e-6
        divergence = log_prob + jnp.sum((action - steps.action) ** 2, axis=-1) / (2 * variance)
        loss = jnp.sum(weights * (divergence - value), axis=-1).mean()
        return loss, {
            "reward_value": reward.mean(),
            "cost_value": cost.mean(),
            "safe_share": safe.mean(),
            "entropy": -log_prob.mean(),
        }

    def _ood_term(self, params: Params, batch: Batch, action: Array) -> tuple[Array, Array]:
        """Raise the cost value above the gate for the policy's out-of-distribution actions."""
        obs = batch.steps.obs
        kl, logged_kl = (self.behaviour_kl(batch, obs, x) for x in (action, batch.steps.action))
        unknown = unknown_actions(kl, logged_kl, self.config.ood_quantile)
        cost = self.cost_value(params["critics"], obs, batch, action)
        return ood_loss(cost, unknown, OOD_TARGET * self.gate), unknown.mean()
