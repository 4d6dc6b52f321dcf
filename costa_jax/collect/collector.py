"""What every on-policy collector shares: exploring, advantages, the multiplier and the values."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax import prng
from costa_jax.config.schema import CollectConfig
from costa_jax.datasets.normalizer import Normalizer
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Env, Tasks
from costa_jax.envs_mjx.rollout import Episodes, rollout
from costa_jax.multiplier import PidMultiplier
from costa_jax.nets.actor_critic import ActorCritic
from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import Params
from costa_jax.online.advantages import estimate_advantages
from costa_jax.optimize import Metrics, Trainable, scan_epochs
from costa_jax.simulators.registry import JobEnv
from costa_jax.train import mesh
from costa_jax.trees import map_rows

_TASK_SCALE = 3.0  # So that the task is not lost among dozens of standardised features.
_UNWINDING = 0.7  # What is left of a multiplier after an iteration without any cost.


class CollectorState(NamedTuple):
    model: Trainable
    normalizer: Normalizer
    multiplier: PidMultiplier
    iteration: Array


class Samples(NamedTuple):
    obs: Array
    action: Array
    log_prob: Array
    advantage: Array  # Of reward less any multiplier times cost, standardised.
    cost_advantage: Array  # Centred, and not scaled.
    value_targets: Array  # [..., reward and cost]
    valid: Array

    def mean(self, values: Array) -> Array:
        return jnp.sum(values, where=self.valid) / jnp.maximum(self.valid.sum(), 1)


@dataclass(frozen=True)
class Collector:
    """One policy for a `group` of tasks, told which it is in. Each task has its own multiplier.

    An algorithm supplies `optimizer` and `improve`.
    """

    config: CollectConfig
    env: Env
    group: int = 1

    @property
    def iterations(self) -> int:
        steps_each = self.config.episodes_per_iteration * self.env.spec.horizon
        return math.ceil(self.config.steps / steps_each)

    @property
    def net(self) -> ActorCritic:
        action_size = self.env.spec.action_size
        return ActorCritic(self.config.hidden, action_size, self.config.initial_std)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        raise NotImplementedError

    def improve(
        self, model: Trainable, samples: Samples, overspend: Array, key: Array
    ) -> Trainable:
        """Learn from one iteration. `overspend` [group] is the cost per step above the target."""
        raise NotImplementedError

    def init(self, key: Array) -> CollectorState:
        obs_size = self.env.spec.obs_size
        return CollectorState(
            Trainable.create(self.net.init(key, jnp.zeros(obs_size + self.group)), self.optimizer),
            Normalizer.identity(obs_size),
            PidMultiplier.start(jnp.full(self.group, self.config.initial_multiplier, jnp.float32)),
            iteration=jnp.int32(0),
        )

    def iterate(
        self, states: CollectorState, tasks: Tasks, keys: Array, due: Array
    ) -> tuple[CollectorState, Episodes]:
        """Take the collectors that are `due` through an iteration, with their robots in one batch.

        `states`, `keys` and `due` are [collector], `tasks` [collector, group], and the episodes
        [collector, group, episode]. Those are shared among the devices that hold the states.
        """
        keys = jax.vmap(prng.fold_in)(keys, states.iteration)
        explore_keys, shuffle_keys = jax.vmap(prng.split, out_axes=1)(keys)
        episodes = mesh.by_device(
            functools.partial(self._explore, states, tasks, due),
            *jax.vmap(self._draw)(explore_keys),
            like=states.iteration,
            axis=2,
        )
        # Minibatches take rows from all over, so every device learns from all of them.
        episodes = mesh.lay_out(episodes, mesh.EVERYWHERE, like=states.iteration)

        def learn_if(due: Array, *inputs: Any) -> CollectorState:
            return jax.lax.cond(due, self._learn, lambda state, *_: state, *inputs)

        return map_rows(learn_if, due, states, tasks, episodes, shuffle_keys), episodes

    def policy(self, state: CollectorState, obs: Array) -> Gaussian:
        """For observations [group, ..., obs]."""
        return self.net.apply(state.model.params, self._inputs(state, obs))[0]

    def _learn(
        self, state: CollectorState, tasks: Tasks, episodes: Episodes, key: Array
    ) -> CollectorState:
        config = self.config
        limit = self.env.spec.limit.total
        spent = self.env.spec.limit.load(episodes.costs.mean(axis=1))
        gains = (config.proportional_gain, config.integral_gain, config.derivative_gain)
        # Early costs wind the multiplier up, and it would hold the robot still long after them.
        integral = state.multiplier.integral * jnp.where(spent > 0, 1, _UNWINDING)
        multiplier = state.multiplier._replace(integral=integral)
        multiplier = multiplier.update(spent / max(limit, 1) - config.cost_target, *gains)
        penalty = multiplier.value * config.algo.endswith("_lagrangian")
        samples = self._label(state, tasks, episodes, penalty)
        overspend = (spent - config.cost_target * limit) / episodes.valid.sum(axis=-1).mean(axis=1)
        model = self.improve(state.model, samples, overspend, key)

        seen = Normalizer.fit(episodes.steps.obs, episodes.valid)
        normalizer = state.normalizer.blend(seen, 1 / (state.iteration + 1))
        return CollectorState(model, normalizer, multiplier, state.iteration + 1)

    def _inputs(self, state: CollectorState, obs: Array) -> Array:
        """Scaled observations [group, ..., obs], each with its task's one-hot."""
        one_hot = jnp.expand_dims(jnp.eye(self.group), range(1, obs.ndim - 1))
        task = jnp.broadcast_to(_TASK_SCALE * one_hot, (*obs.shape[:-1], self.group))
        return jnp.concatenate([state.normalizer.scale(obs), task], axis=-1)

    def _draw(self, key: Array) -> tuple[Array, Array]:
        """Keys of the starts [group, episode], and the policy's noise [..., time, action]."""
        spec = self.env.spec
        shape = (self.group, self.config.episodes_per_iteration)
        noise_key, start_key = prng.split(key)
        noise = prng.normal(noise_key, (spec.horizon, *shape, spec.action_size))
        return prng.split(start_key, shape), jnp.moveaxis(noise, 0, 2)

    def _explore(
        self, states: CollectorState, tasks: Tasks, due: Array, keys: Array, noise: Array
    ) -> Episodes:
        def sample(state: CollectorState, obs: Array, noise: Array) -> Array:
            return self.policy(state, obs).sample(noise)

        def act(obs: Array, time: Array, _: Array) -> Array:
            action = jax.vmap(sample)(states, obs.reshape(*keys.shape, -1), noise[..., time, :])
            return action.reshape(keys.size, -1)

        active = jnp.repeat(due, keys[0].size)
        tasks = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2).repeat(keys.shape[-1], 0), tasks)
        episodes = rollout(self.env, act, tasks, keys.ravel(), active=active)
        return jax.tree.map(lambda x: x.reshape(*keys.shape, *x.shape[1:]), episodes)

    def _lead_bonus(self, state: CollectorState, tasks: Tasks, steps: Transition) -> Array | float:
        """Pay for following each task's lead at first, and for nothing but the task later."""
        if not self.config.lead_share:
            return 0.0
        speed = jax.vmap(cast(JobEnv, self.env).family.lead)
        fading = jnp.maximum(1 - state.iteration / (self.config.lead_share * self.iterations), 0)
        return fading * self.config.lead_weight * speed(tasks, steps.obs, steps.next_obs)

    def _label(
        self, state: CollectorState, tasks: Tasks, episodes: Episodes, multiplier: Array
    ) -> Samples:
        config = self.config
        steps = episodes.steps
        valid = episodes.valid
        obs = self._inputs(state, steps.obs)
        policy, values = self.net.apply(state.model.params, obs)
        _, next_values = self.net.apply(state.model.params, self._inputs(state, steps.next_obs))
        paid = steps.reward + self._lead_bonus(state, tasks, steps)
        signals = jnp.stack([paid, self.env.spec.limit.blend(steps.cost)])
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
            obs, steps.action, policy.log_prob(steps.action), combined, cost, targets, valid
        )
        return jax.tree.map(lambda x: x.reshape(valid.size, *x.shape[3:]), samples)

    def fit(
        self,
        model: Trainable,
        loss: Callable[[Params, Samples], Array],
        samples: Samples,
        key: Array,
        epochs: int,
        minibatches: int,
    ) -> Trainable:
        def update(model: Trainable, batch: Samples) -> tuple[Trainable, Metrics]:
            return model.descend(lambda params: (loss(params, batch), {}), self.optimizer)

        return scan_epochs(update, model, samples, key, epochs, minibatches)[0]
