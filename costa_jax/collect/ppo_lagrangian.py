"""PPO on the advantage of reward less a Lagrange multiplier times that of cost."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.collect.advantages import estimate_advantages
from costa_jax.collect.multiplier import PidMultiplier
from costa_jax.config.schema import CollectConfig
from costa_jax.datasets.normalizer import Normalizer
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.environment import Environment
from costa_jax.envs_mjx.rollout import Episodes, rollout
from costa_jax.nets.actor_critic import VALUE_SCALE, ActorCritic
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics, Trainable

_TASK_SCALE = 3.0  # So that the task is not lost among dozens of standardised features.


class PpoState(NamedTuple):
    model: Trainable
    normalizer: Normalizer
    multiplier: PidMultiplier
    iteration: Array


class Samples(NamedTuple):
    obs: Array
    action: Array
    log_prob: Array
    advantage: Array
    value_targets: Array  # [..., reward and cost]
    valid: Array


@dataclass(frozen=True)
class PpoLagrangian:
    """One policy for a `group` of tasks, told which it is in. Each task has its own multiplier."""

    config: CollectConfig
    env: Environment
    group: int = 1

    @property
    def iterations(self) -> int:
        steps_each = self.config.episodes_per_iteration * self.env.spec.horizon
        return math.ceil(self.config.steps / steps_each)

    @property
    def net(self) -> ActorCritic:
        action_size = self.env.spec.robot.action_size
        return ActorCritic(self.config.hidden, action_size, self.config.initial_std)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        updates = self.iterations * self.config.epochs * self.config.minibatches
        rate = self.config.learning_rate
        schedule = optax.linear_schedule(rate, rate / 10, updates)
        return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule, eps=1e-5))

    def init(self, key: Array) -> PpoState:
        obs_size = self.env.spec.obs_size
        return PpoState(
            Trainable.create(self.net.init(key, jnp.zeros(obs_size + self.group)), self.optimizer),
            Normalizer.identity(obs_size),
            PidMultiplier.start(jnp.full(self.group, self.config.initial_multiplier, jnp.float32)),
            iteration=jnp.int32(0),
        )

    def iterate(self, state: PpoState, tasks: Array, key: Array) -> tuple[PpoState, Episodes]:
        """Run episodes [group, episode] of the `tasks` [group], and learn from them."""
        config = self.config
        explore_key, shuffle_key = jax.random.split(jax.random.fold_in(key, state.iteration))
        episodes = self._explore(state, tasks, explore_key)

        excess = episodes.costs.mean(axis=1) / max(self.env.spec.cost_limit, 1) - config.cost_target
        gains = (config.proportional_gain, config.integral_gain, config.derivative_gain)
        multiplier = state.multiplier.update(excess, *gains)
        samples = self._label(state, tasks, episodes, multiplier.value)
        model = self._fit(state.model, samples, shuffle_key)

        seen = Normalizer.fit(episodes.steps.obs, episodes.valid)
        normalizer = state.normalizer.blend(seen, 1 / (state.iteration + 1))
        return PpoState(model, normalizer, multiplier, state.iteration + 1), episodes

    def _inputs(self, state: PpoState, obs: Array) -> Array:
        """Scaled observations [group, ..., obs], each with its task's one-hot."""
        one_hot = jnp.expand_dims(jnp.eye(self.group), range(1, obs.ndim - 1))
        task = jnp.broadcast_to(_TASK_SCALE * one_hot, (*obs.shape[:-1], self.group))
        return jnp.concatenate([state.normalizer.scale(obs), task], axis=-1)

    def _explore(self, state: PpoState, tasks: Array, key: Array) -> Episodes:
        shape, spec = (self.group, self.config.episodes_per_iteration), self.env.spec
        noise_key, start_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, (spec.horizon, *shape, spec.robot.action_size))

        def act(obs: Array, time: Array) -> Array:
            inputs = self._inputs(state, obs.reshape(*shape, -1))
            policy, _ = self.net.apply(state.model.params, inputs)
            return policy.sample(noise[time]).reshape(len(obs), -1)

        keys = jax.random.split(start_key, math.prod(shape))
        episodes = rollout(self.env, act, jnp.repeat(tasks, shape[1]), keys)
        return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), episodes)

    def _lead_bonus(self, state: PpoState, tasks: Array, steps: Transition) -> Array | float:
        """Pay for following each task's lead at first, and for nothing but the task later."""
        if not self.config.lead_share:
            return 0.0
        leads = [task.lead for task in self.env.spec.tasks]
        speed = jax.vmap(lambda task, *obs: jax.lax.switch(task, leads, *obs))
        fading = jnp.maximum(1 - state.iteration / (self.config.lead_share * self.iterations), 0)
        return fading * self.config.lead_weight * speed(tasks, steps.obs, steps.next_obs)

    def _label(
        self, state: PpoState, tasks: Array, episodes: Episodes, multiplier: Array
    ) -> Samples:
        config, steps, valid = self.config, episodes.steps, episodes.valid
        obs = self._inputs(state, steps.obs)
        policy, values = self.net.apply(state.model.params, obs)
        _, next_values = self.net.apply(state.model.params, self._inputs(state, steps.next_obs))
        signals = jnp.stack([steps.reward + self._lead_bonus(state, tasks, steps), steps.cost])
        advantages = estimate_advantages(
            episodes, signals, values, next_values, config.discount, config.gae_lambda
        )
        by_task: dict[str, Any] = {"axis": (-2, -1), "where": valid, "keepdims": True}
        reward, cost = advantages - advantages.mean(**by_task)
        reward /= reward.std(**by_task) + 1e-8
        combined = reward - multiplier[:, None, None] * cost
        combined /= combined.std(**by_task) + 1e-8
        targets = jnp.moveaxis(values + advantages, 0, -1)
        samples = Samples(
            obs, steps.action, policy.log_prob(steps.action), combined, targets, valid
        )
        return jax.tree.map(lambda x: x.reshape(valid.size, *x.shape[3:]), samples)

    def _fit(self, model: Trainable, samples: Samples, key: Array) -> Trainable:
        rows, minibatches = len(samples.valid), self.config.minibatches
        shuffle = jax.vmap(lambda key: jax.random.permutation(key, rows))
        order = shuffle(jax.random.split(key, self.config.epochs))
        size = math.ceil(rows / minibatches)

        def update(model: Trainable, chosen: Array) -> tuple[Trainable, Metrics]:
            batch = jax.tree.map(lambda x: x[chosen], samples)
            return model.descend(lambda params: self.loss(params, batch), self.optimizer)

        batches = jnp.resize(order, (self.config.epochs * minibatches, size))
        return jax.lax.scan(update, model, batches)[0]

    def loss(self, params: Params, batch: Samples) -> tuple[Array, Metrics]:
        policy, values = self.net.apply(params, batch.obs)
        ratio = jnp.exp(policy.log_prob(batch.action) - batch.log_prob)
        clipped = jnp.clip(ratio, 1 - self.config.clip, 1 + self.config.clip)
        surrogate = jnp.minimum(ratio * batch.advantage, clipped * batch.advantage)
        value_error = jnp.sum(((values.T - batch.value_targets) / VALUE_SCALE) ** 2, axis=-1)
        total = jnp.sum(value_error - surrogate, where=batch.valid)
        entropy = self.config.entropy_weight * policy.log_std.sum()
        return total / jnp.maximum(batch.valid.sum(), 1) - entropy, {}
