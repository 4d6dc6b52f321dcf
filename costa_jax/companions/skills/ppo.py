"""PPO over skills, or over continuous actions."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.companions.skills.learner import Head, Learner, SkillState
from costa_jax.envs_mjx.episodes import blank_obs
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.nets.categorical import Categorical
from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import Params
from costa_jax.online.advantages import estimate_advantages
from costa_jax.online.ppo import Ppo, Samples, Terms
from costa_jax.online.replay import Buffer
from costa_jax.optimize import Metrics, Trainable

_METRICS = ("policy_loss", "value_loss", "entropy")


class Agent(NamedTuple):
    model: Trainable
    rollout: Buffer  # Rounds fill it, and it is emptied by learning from it.


class PpoLearner(Learner):
    @property
    def _actor(self) -> Head:
        return Head(self.config.hidden, self.spec.action_size, nn.tanh, 0.01)

    @property
    def _critic(self) -> Head:
        return Head(self.config.hidden, 1, nn.tanh, 0.01)

    @property
    def _ppo(self) -> Ppo:
        config = self.config
        adam = optax.adam(config.learning_rate, eps=1e-5)
        return Ppo(
            self._evaluate,
            optax.chain(optax.clip_by_global_norm(config.max_gradient_norm), adam),
            config.epochs,
            math.ceil(config.rollout_decisions / config.batch_size),
            config.clip,
            config.entropy_weight,
            config.value_weight,
            standardize=True,
        )

    def policy(self, params: Params, obs: Array) -> Categorical | Gaussian:
        output = self._actor.apply(params["actor"], obs)
        return Categorical.of(output) if self.spec.discrete else Gaussian(output, params["log_std"])

    def value(self, params: Params, obs: Array) -> Array:
        return self._critic.apply(params["value"], obs)[:, 0]

    def start(self, key: Array) -> Agent:
        actor_key, critic_key = jax.random.split(key)
        obs = blank_obs(self.spec.obs_shape)
        params: Params = {
            "actor": self._actor.init(actor_key, obs[None]),
            "value": self._critic.init(critic_key, obs[None]),
        }
        action = jnp.int32(0)
        if not self.spec.discrete:
            params["log_std"] = action = jnp.zeros(self.spec.action_size)
        row = Samples(obs, action, *jnp.zeros(3))
        rollout = Buffer.empty(row, self.config.rollout_decisions)
        return Agent(Trainable.create(params, self._ppo.optimizer), rollout)

    def choose(self, agent: Agent, obs: Array, key: Array | None) -> Array:
        return self.policy(agent.model.params, obs).choose(key)

    def learn(
        self, state: SkillState, episodes: Episodes, key: Array
    ) -> tuple[Agent, Metrics, Array]:
        keep_key, shuffle_key = jax.random.split(key)
        ppo = self._ppo
        model, rollout = state.agent
        rollout = rollout.add(self._label(model.params, episodes), episodes.valid.ravel(), keep_key)

        def fit() -> tuple[Trainable, Metrics]:
            valid = jnp.ones(rollout.capacity, bool)
            fitted, metrics = ppo.update(model, rollout.rows, valid, shuffle_key)
            return fitted, {name: metrics[name].sum() for name in _METRICS}

        def wait() -> tuple[Trainable, Metrics]:
            return model, dict.fromkeys(_METRICS, jnp.float32(0))

        full = rollout.size == rollout.capacity
        model, sums = jax.lax.cond(full, fit, wait)
        rollout = rollout._replace(seen=rollout.seen * ~full)
        return Agent(model, rollout), sums, full * ppo.epochs * ppo.minibatches

    def _label(self, params: Params, episodes: Episodes) -> Samples:
        """From [episode, decision] to [row]."""
        config = self.config
        steps = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), episodes.steps)
        value = self.value(params, steps.obs).reshape(episodes.valid.shape)
        next_value = self.value(params, steps.next_obs).reshape(episodes.valid.shape)
        advantage = estimate_advantages(
            episodes, episodes.steps.reward, value, next_value, config.discount, config.gae_lambda
        )
        log_prob = self.policy(params, steps.obs).log_prob(steps.action)
        target = value + advantage
        return Samples(steps.obs, steps.action, log_prob, advantage.ravel(), target.ravel())

    def _evaluate(self, params: Params, batch: Samples) -> Terms:
        policy = self.policy(params, batch.obs)
        error = self.value(params, batch.obs) - batch.value_target
        return Terms(policy.log_prob(batch.action), policy.entropy(), error**2)
