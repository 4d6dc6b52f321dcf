"""PPO over skills, or over continuous actions."""

import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.collect.advantages import estimate_advantages
from costa_jax.collect.ppo import clipped_surrogate
from costa_jax.companions.replay import Buffer
from costa_jax.companions.skills.learner import Head, Learner, SkillState
from costa_jax.companions.worlds.world import blank_obs
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.nets.categorical import Categorical
from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics, Trainable, scan_epochs

_METRICS = ("policy_loss", "value_loss", "entropy")


class Samples(NamedTuple):
    obs: Array
    action: Array
    log_prob: Array
    advantage: Array
    value_target: Array


class Agent(NamedTuple):
    model: Trainable
    rollout: Buffer  # Rounds fill it, and it is emptied by learning from it.


class Ppo(Learner):
    @property
    def _nets(self) -> dict[str, Head]:
        hidden = self.config.hidden
        return {
            "actor": Head(hidden, self.spec.action_size, nn.tanh, 0.01),
            "value": Head(hidden, 1, nn.tanh, 0.01),
        }

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        adam = optax.adam(self.config.learning_rate, eps=1e-5)
        return optax.chain(optax.clip_by_global_norm(self.config.max_gradient_norm), adam)

    def policy(self, params: Params, obs: Array) -> Categorical | Gaussian:
        output = self._nets["actor"].apply(params["actor"], obs)
        return Categorical.of(output) if self.spec.discrete else Gaussian(output, params["log_std"])

    def value(self, params: Params, obs: Array) -> Array:
        return self._nets["value"].apply(params["value"], obs)[:, 0]

    def start(self, key: Array) -> Agent:
        obs, action, zero = blank_obs(self.spec.obs_shape), jnp.int32(0), jnp.zeros(())
        keyed = zip(self._nets.items(), jax.random.split(key), strict=True)
        params: Params = {name: net.init(key, obs[None]) for (name, net), key in keyed}
        if not self.spec.discrete:
            params["log_std"] = action = jnp.zeros(self.spec.action_size)
        rollout = Buffer.empty(
            Samples(obs, action, zero, zero, zero), self.config.rollout_decisions
        )
        return Agent(Trainable.create(params, self._optimizer), rollout)

    def choose(self, agent: Agent, obs: Array, key: Array | None) -> Array:
        return self.policy(agent.model.params, obs).choose(key)

    def learn(
        self, state: SkillState, episodes: Episodes, key: Array
    ) -> tuple[Agent, Metrics, Array]:
        config, (keep_key, shuffle_key), model = (
            self.config,
            jax.random.split(key),
            state.agent.model,
        )
        samples = self._label(model.params, episodes)
        rollout = state.agent.rollout.add(samples, episodes.valid.ravel(), keep_key)
        minibatches = math.ceil(config.rollout_decisions / config.batch_size)

        def update(model: Trainable, batch: Samples) -> tuple[Trainable, Metrics]:
            return model.descend(lambda params: self.loss(params, batch), self._optimizer)

        def fit() -> tuple[Trainable, Metrics]:
            new, metrics = scan_epochs(
                update, model, rollout.rows, shuffle_key, config.epochs, minibatches
            )
            return new, jax.tree.map(jnp.sum, metrics)

        full = rollout.size == rollout.capacity
        new, sums = jax.lax.cond(
            full, fit, lambda: (model, dict.fromkeys(_METRICS, jnp.float32(0)))
        )
        rollout = rollout._replace(seen=rollout.seen * ~full)
        return Agent(new, rollout), sums, full * config.epochs * minibatches

    def _label(self, params: Params, episodes: Episodes) -> Samples:
        config, steps = (
            self.config,
            jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), episodes.steps),
        )
        values = [
            self.value(params, x).reshape(episodes.valid.shape) for x in (steps.obs, steps.next_obs)
        ]
        advantage = estimate_advantages(
            episodes,
            episodes.steps.reward,
            values[0],
            values[1],
            config.discount,
            config.gae_lambda,
        )
        log_prob = self.policy(params, steps.obs).log_prob(steps.action)
        return Samples(
            steps.obs, steps.action, log_prob, advantage.ravel(), (values[0] + advantage).ravel()
        )

    def loss(self, params: Params, batch: Samples) -> tuple[Array, Metrics]:
        config, policy = self.config, self.policy(params, batch.obs)
        advantage = (batch.advantage - batch.advantage.mean()) / (batch.advantage.std() + 1e-8)
        ratio = jnp.exp(policy.log_prob(batch.action) - batch.log_prob)
        gain, entropy = (
            clipped_surrogate(ratio, advantage, config.clip).mean(),
            policy.entropy().mean(),
        )
        error = jnp.mean((self.value(params, batch.obs) - batch.value_target) ** 2)
        loss = config.value_weight * error - gain - config.entropy_weight * entropy
        return loss, dict(zip(_METRICS, (-gain, error, entropy), strict=True))
