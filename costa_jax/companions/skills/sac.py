"""Discrete SAC over skills."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.companions.skills.learner import Head, Learner, SkillState
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.episodes import at_random, blank_obs, blank_step
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.nets.categorical import Categorical
from costa_jax.nets.mlp import Params
from costa_jax.online import sac
from costa_jax.online.hindsight import relabel
from costa_jax.online.replay import Buffer, storable
from costa_jax.optimize import Adam, Metrics, Trainable

_ORDER = (("critics",), ("actor", "log_alpha"))


class Agent(NamedTuple):
    models: sac.Models
    replay: Buffer


class SacLearner(Learner):
    @property
    def _net(self) -> Head:
        return Head(self.config.hidden, self.spec.action_size, nn.leaky_relu)

    @property
    def _adam(self) -> optax.GradientTransformation:
        return Adam(self.config.learning_rate)

    @property
    def _target_entropy(self) -> float | None:
        """No policy reaches a negative one, so the temperature then keeps falling."""
        most = math.log(self.spec.action_size)
        by_rule = {"tuned": self.config.entropy_fraction * most, "fixed": None, "decaying": -most}
        return by_rule[self.config.temperature]

    def policy(self, params: Params, obs: Array) -> Categorical:
        return Categorical.of(self._net.apply(params, obs))

    def critics(self, params: Params, obs: Array, skill: Array | None) -> Array:
        """[critic, row], or without a skill [critic, row, skill]."""
        q = jnp.stack([self._net.apply(critic, obs) for critic in params])
        return q if skill is None else jnp.sum(q * jax.nn.one_hot(skill, q.shape[-1]), axis=-1)

    def start(self, key: Array) -> Agent:
        obs = blank_obs(self.spec.obs_shape)[None]
        actor, *critics = (self._net.init(key, obs) for key in jax.random.split(key, 3))
        models = sac.Models(
            actor=Trainable.create(actor, self._adam),
            critics=Trainable.create(critics, self._adam),
            targets=critics,
            log_alpha=Trainable.create(jnp.float32(math.log(self.config.alpha)), self._adam),
        )
        row = blank_step(self.spec.obs_shape, jnp.int32(0))
        return Agent(models, Buffer.empty(row, self.config.replay_size))

    def choose(self, agent: Agent, obs: Array, key: Array | None) -> Array:
        return self.policy(agent.models.actor.params, obs).choose(key)

    def explore(self, state: SkillState, obs: Array, key: Array) -> Array:
        warming = state.step < self.config.warmup_steps
        uniform = at_random(self.spec)(obs, key)
        return jnp.where(warming, uniform, self.choose(state.agent, obs, key))

    def learn(
        self, state: SkillState, episodes: Episodes, key: Array
    ) -> tuple[Agent, Metrics, Array]:
        config = self.config
        episodes = episodes._replace(steps=storable(episodes.steps))
        replay = state.agent.replay.add(episodes.steps, episodes.valid)
        if self.goals is not None and config.hindsight:
            key, *goal_keys = jax.random.split(key, 1 + config.hindsight)
            for goal_key in goal_keys:
                replay = replay.add(relabel(episodes, self.goals, goal_key), episodes.valid)
        updates = episodes.valid.sum()
        if config.steps_per_update is not None:
            clock = state.step + jnp.array([0, episodes.extras.steps.sum()])
            updates = jnp.diff((clock / config.steps_per_update).astype(int))[0]
        updates *= state.step >= config.warmup_steps

        def update_at(index: Array, models: sac.Models) -> tuple[sac.Models, Metrics]:
            batch = replay.sample(jax.random.fold_in(key, index), config.batch_size)
            return self.update(models, batch)

        models, sums = sac.repeat(update_at, state.agent.models, updates)
        return Agent(models, replay), sums, updates

    def update(self, models: sac.Models, batch: Transition) -> tuple[sac.Models, Metrics]:
        nets = sac.Nets(self.policy, self.critics)

        def loss(params: sac.ByPart) -> tuple[Array, sac.ByPart]:
            discount = self.config.discount
            return sac.loss(params, models.targets, nets, batch, discount, self._target_entropy)

        optimizers = dict.fromkeys(sac.PARTS, self._adam)
        gradient = jax.grad(loss, has_aux=True)
        return sac.update(models, gradient, optimizers, self.config.target_rate, _ORDER)
