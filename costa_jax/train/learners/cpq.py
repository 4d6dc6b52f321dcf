"""CPQ, COSTA's own policy learner.

Xu, Zhan and Zhu, "Constraints Penalized Q-Learning for Safe Offline Reinforcement Learning", 2022.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient
from jax.typing import ArrayLike

from costa_jax import prng
from costa_jax.config.schema import Config, CpqConfig
from costa_jax.multiplier import pid_optimizer
from costa_jax.nets.actor import Actor
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics, piecewise
from costa_jax.train.hyper import is_on
from costa_jax.train.learners.actor_critic import ActorCriticLearner, bellman_loss
from costa_jax.train.learners.conservative import conservative_loss
from costa_jax.train.learners.learner import Batch
from costa_jax.train.problem import Problem

OOD_TARGET = 1.5  # Times the cost limit.
_LOG_OOD_MULTIPLIER_RANGE = (-5.0, 5.0)
_COST_MULTIPLIER_RANGE = (1.0, 10.0)


class Draws(NamedTuple):
    """Every random number of one update."""

    actor_noise: Array  # [task, batch, action]
    next_noise: Array  # [task, batch, action]
    proposal_noise: Array  # [proposal, task, batch, action]
    next_proposal_noise: Array  # [proposal, task, batch, action]
    uniform_action: Array  # [proposal, task, batch, action]


def _multiplier(value: Array, bounds: tuple[float, float], excess: Array) -> tuple[Array, Array]:
    """A multiplier to use, and a loss whose descent raises it while there is an `excess`.

    The loss is 0 at a bound, so that the multiplier does not wind up beyond it.
    """
    low, high = bounds
    resting = ((value <= low) & (excess < 0)) | ((value >= high) & (excess > 0))
    loss = -value * stop_gradient(jnp.where(resting, 0, excess))
    return stop_gradient(jnp.clip(value, low, high)), loss


def ood_loss(cost_value: Array, unknown: Array, target: float) -> Array:
    """CPQ's hinge, which raises the cost critic on out-of-distribution actions.

    Args:
        cost_value: The cost critic's Q [...] of some actions.
        unknown: Whether [...] each action is out of distribution.
        target: The value at which the push stops. An undiscounted critic would run away without it.

    Returns:
        The mean of unknown · max(target - cost_value, 0).
    """
    return jnp.mean(unknown * jax.nn.relu(target - cost_value))


class CpqCritics(ActorCriticLearner):
    """What both forms of CPQ have: two reward critics, a cost critic, and a noisy actor."""

    config: CpqConfig

    @property
    def needs(self) -> tuple[str, ...]:
        return ("cvae",) if self.config.ood_term else ()

    def behaviour_kl(self, batch: Batch, obs: Array, action: Array) -> Array:
        """The CVAE's KL [task, ...], which says how far actions are from each task's logs."""
        stage, state = batch.others["cvae"]
        return stage.kl_by_task(state, obs, action)

    @classmethod
    def of(cls, config: Config, problem: Problem) -> Self:
        return cls(config.policy, problem, config.cpq)

    def noise_scale(self, exploration_std: float) -> float:
        return 1.0  # The actor has learned its own.

    def init_params(self, key: Array, obs: Array, context: Array, action: Array) -> Params:
        reward_key, cost_key = prng.split(key)
        return {
            "critics": {
                "reward": self.ensemble(2).init(reward_key, obs, context, action),
                "cost": self.ensemble(1).init(cost_key, obs, context, action),
            }
        }

    def reward_values(self, critics: Params, obs: Array, batch: Batch, action: Array) -> Array:
        return self.ensemble(2).apply(critics["reward"], obs, batch.context, action)

    def cost_value(self, critics: Params, obs: Array, batch: Batch, action: Array) -> Array:
        return self.ensemble(1).apply(critics["cost"], obs, batch.context, action)[0]


class Cpq(CpqCritics):
    """CPQ as published, with an undiscounted cost critic, a temperature and two multipliers."""

    def annealing(self, step: ArrayLike) -> ArrayLike:
        return 1.0

    @property
    def optimizer(self) -> optax.GradientTransformation:
        config = self.config
        rates = {
            "actor": config.actor_learning_rate,
            "critics": config.critic_learning_rate,
            "log_temperature": config.temperature_learning_rate,
            "log_ood_multiplier": config.ood_learning_rate,
            "cost_multiplier": config.lagrangian_learning_rate,
        }
        optimizers = {name: optax.adam(rate) for name, rate in rates.items()}
        if config.multiplier == "pid":
            gains = config.proportional_gain, config.integral_gain, config.derivative_gain
            optimizers["cost_multiplier"] = pid_optimizer(gains, _COST_MULTIPLIER_RANGE)
        return optax.partition(optimizers, {name: name for name in rates})

    def init_params(self, key: Array, obs: Array, context: Array, action: Array) -> Params:
        tasks = (self.problem.tasks,) if self.config.task_multipliers else ()
        return super().init_params(key, obs, context, action) | {
            "log_temperature": jnp.float32(0),
            "log_ood_multiplier": jnp.float32(0),
            "cost_multiplier": jnp.ones(tasks, jnp.float32),
        }

    def loss(
        self, params: Params, target_critics: Params, batch: Batch, key: Array
    ) -> tuple[Array, Metrics]:
        draws = self.draw(key, batch.steps.action.shape)
        fixed = stop_gradient(batch)
        policy, next_policy = (
            self.actor.apply(params["actor"], obs, fixed.context, method=Actor.distribution)
            for obs in (batch.steps.obs, batch.steps.next_obs)
        )
        next_action, here, there = stop_gradient(
            [
                next_policy.squashed_sample(draws.next_noise)[0],
                policy.squashed_sample(draws.proposal_noise)[0],
                next_policy.squashed_sample(draws.next_proposal_noise)[0],
            ]
        )
        proposals = jnp.stack([here, there, draws.uniform_action], axis=1)
        action, log_prob = policy.squashed_sample(draws.actor_noise)
        terms = [
            self.actor_loss(params, fixed, action, log_prob),
            self.critic_loss(params["critics"], target_critics, batch, next_action, proposals),
        ]
        if self.config.ood_term:
            terms.append(self.ood_term(params, fixed, here))
        metrics = {name: value for _, metrics in terms for name, value in metrics.items()}
        return optax.tree.sum([loss for loss, _ in terms]), metrics

    def draw(self, key: Array, shape: tuple[int, ...]) -> Draws:
        keys = prng.split(key, 5)
        proposals = (self.config.proposals, *shape)
        return Draws(
            actor_noise=prng.normal(keys[0], shape),
            next_noise=prng.normal(keys[1], shape),
            proposal_noise=prng.normal(keys[2], proposals),
            next_proposal_noise=prng.normal(keys[3], proposals),
            uniform_action=prng.uniform(keys[4], proposals, minval=-1, maxval=1),
        )

    def actor_loss(
        self, params: Params, batch: Batch, action: Array, log_prob: Array
    ) -> tuple[Array, Metrics]:
        """Temperature · log π - min Q, plus λ · Qc in the Lagrangian variant."""
        config = self.config
        obs = batch.steps.obs
        critics = stop_gradient(params["critics"])
        temperature = stop_gradient(jnp.exp(params["log_temperature"]))
        reward = self.reward_values(critics, obs, batch, action).min(axis=0)
        loss = jnp.mean(temperature * log_prob - reward)

        entropy = -stop_gradient(log_prob.mean())
        tuning = params["log_temperature"] * (entropy + self.problem.action_size)
        metrics = {"entropy": entropy, "temperature": temperature, "reward_value": reward.mean()}

        if config.lagrangian:
            started = jnp.asarray(batch.step) >= config.lagrangian_delay
            cost = self.cost_value(critics, obs, batch, action)
            cost = cost.mean(axis=-1 if config.task_multipliers else None)
            excess = started * (cost - self.critic_limit)
            # The PID rule keeps the bounds itself, and needs the true excess at them too.
            bounds = (-jnp.inf, jnp.inf) if config.multiplier == "pid" else _COST_MULTIPLIER_RANGE
            weight, ascent = _multiplier(params["cost_multiplier"], bounds, excess)
            loss += jnp.mean(weight * cost)
            tuning += ascent.sum()
            metrics["cost_multiplier"] = weight.mean()
        return loss + tuning, {"actor_loss": loss, **metrics}

    def critic_loss(
        self,
        critics: Params,
        target_critics: Params,
        batch: Batch,
        next_action: Array,
        proposals: Array,
    ) -> tuple[Array, Metrics]:
        """Squared Bellman errors, and the conservative term on each reward critic."""
        config = self.config
        steps = batch.steps
        following = target_critics, steps.next_obs, stop_gradient(batch), next_action
        next_reward = self.reward_values(*following).min(axis=0)
        next_cost = self.cost_value(*following)
        if not config.lagrangian:
            next_reward *= next_cost <= self.critic_limit

        reward = self.reward_values(critics, steps.obs, batch, steps.action)
        backup = steps.reward, next_reward, steps.done, self.settings.discount
        reward_losses = jax.vmap(lambda value: bellman_loss(value, *backup))(reward)
        total = reward_losses.sum()
        if is_on(weight := config.conservative_weight):

            def overreach(
                learned: tuple[Params, Array, Array], proposals: Array
            ) -> tuple[Array, Array]:
                networks, context, logged = learned
                values = self.ensemble(2).apply(networks, steps.obs, context, proposals)
                by_critic = jax.vmap(conservative_loss)(values, logged)
                return by_critic.sum(), by_critic

            learned = critics["reward"], batch.context, reward.mean(axis=(1, 2))
            conservative, by_critic = piecewise(overreach, learned, proposals)
            total += weight * conservative
            reward_losses += weight * by_critic

        cost = self.cost_value(critics, steps.obs, batch, steps.action)
        cost_loss = bellman_loss(cost, steps.cost, next_cost, steps.done, discount=1.0)
        return total + cost_loss, {
            "reward_critic_1_loss": reward_losses[0],
            "reward_critic_2_loss": reward_losses[1],
            "cost_critic_loss": cost_loss,
            "cost_value": cost.mean(),
        }

    def ood_term(self, params: Params, batch: Batch, actions: Array) -> tuple[Array, Metrics]:
        """Raise Qc to 1.5 times the limit on the policy's out-of-distribution actions."""
        obs = batch.steps.obs
        target = OOD_TARGET * self.critic_limit

        def shortfalls(network: Params, actions: Array) -> tuple[Array, tuple[Array, Array]]:
            kl = jax.vmap(lambda x: self.behaviour_kl(batch, obs, x))(actions)
            unknown = kl >= self.config.ood_kl_threshold
            cost = self.cost_value({"cost": network}, obs, batch, actions)
            shortfall = jnp.mean(unknown * (target - cost))
            return ood_loss(cost, unknown, target), (shortfall, unknown.mean())

        hinge, (excess, share) = piecewise(shortfalls, params["critics"]["cost"], actions)
        among_unknown = 1 / jnp.where(share > 0, share, 1)
        log_weight, ascent = _multiplier(
            params["log_ood_multiplier"], _LOG_OOD_MULTIPLIER_RANGE, among_unknown * excess
        )
        loss = jnp.exp(log_weight) * among_unknown * hinge
        return loss + ascent, {
            "ood_loss": loss,
            "ood_share": share,
            "ood_multiplier": jnp.exp(log_weight),
        }
