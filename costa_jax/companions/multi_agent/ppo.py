"""Centralised PPO: one advantage and one probability ratio for the whole team."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.collect.advantages import estimate_advantages
from costa_jax.collect.ppo import clipped_surrogate
from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.companions.multi_agent.critic import Critic
from costa_jax.companions.multi_agent.game import Game, View
from costa_jax.companions.multi_agent.policy import Choices, Memory, Policy
from costa_jax.companions.multi_agent.rollout import first_scores, play
from costa_jax.companions.worlds.world import Scores
from costa_jax.datasets.normalizer import Normalizer
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics, Trainable, piecewise, scan_epochs
from costa_jax.runs.companion import keys_at


class TeamState(NamedTuple):
    policy: Trainable
    critic: Trainable
    normalizer: Normalizer
    key: Array
    iteration: Array
    step: Array  # Of the environment.


class Samples(NamedTuple):
    """[row, time]"""

    view: View
    action: Array
    first: Array
    log_prob: Array
    advantage: Array
    returns: Array
    weight: Array  # Zero in the padding.


@dataclass(frozen=True)
class TeamPpo:
    config: TeamConfig
    game: Game

    @property
    def policy(self) -> Policy:
        return Policy(self.config, self.game.spec)

    @property
    def rows(self) -> int:
        spec, config = self.game.spec, self.config
        return max(math.ceil(config.agent_steps / (spec.agents * spec.horizon)), config.minibatches)

    @property
    def _adam(self) -> optax.GradientTransformation:
        return optax.adam(self.config.learning_rate, eps=1e-5)

    @functools.partial(jax.jit, static_argnums=0)
    def init(self, key: Array) -> TeamState:
        (policy_key, critic_key, key), spec = jax.random.split(key, 3), self.game.spec
        critic = Critic(self.config).init(critic_key, spec.blank_view().obs)
        return TeamState(
            Trainable.create(self.policy.start(policy_key), self._adam),
            Trainable.create(critic, self._adam),
            Normalizer.identity(spec.obs_size),
            key,
            iteration=jnp.int32(0),
            step=jnp.int32(0),
        )

    @functools.partial(jax.jit, static_argnums=0)
    def iterate(self, state: TeamState) -> tuple[TeamState, Metrics, Scores]:
        config, (play_key, shuffle_key) = self.config, keys_at(state.key, state.iteration, 2)
        rows = self.play(state, play_key, self.rows, sampled=True, refill=config.refill)
        samples = self.label(state, rows)
        state, metrics = scan_epochs(
            self.update, state, samples, shuffle_key, config.epochs, config.minibatches
        )
        if config.standardize:
            view = rows.steps.obs
            seen = Normalizer.fit(view.obs, rows.valid[..., None] & view.present)
            state = state._replace(
                normalizer=state.normalizer.blend(seen, 1 / (state.iteration + 1))
            )
        state = state._replace(iteration=state.iteration + 1, step=state.step + rows.valid.sum())
        return state, jax.tree.map(jnp.mean, metrics), first_scores(rows)

    def act(
        self, state: TeamState, memory: Memory, view: View, key: Array | None
    ) -> tuple[Memory, Array, Choices]:
        return self.policy.act(state.policy.params, memory, scale(state, view), key)

    def play(
        self, state: TeamState, key: Array, rows: int, sampled: bool, refill: bool
    ) -> Episodes:
        def act(memory: Memory, view: View, key: Array) -> tuple[Memory, Array, Choices]:
            return self.act(state, memory, view, key if sampled else None)

        return play(self.game, act, self.policy.blank_memory, key, rows, refill)

    def label(self, state: TeamState, rows: Episodes) -> Samples:
        config, steps, notes, view = (
            self.config,
            rows.steps,
            rows.extras,
            scale(state, rows.steps.obs),
        )
        value, next_value = (
            Critic(config).apply(state.critic.params, obs)[0].mean[..., 0]
            for obs in (view.obs, state.normalizer.scale(steps.next_obs))
        )
        reward = steps.reward + (config.entropy_method == "max") * self._bonus(notes.entropy)
        estimate = functools.partial(estimate_advantages, rows, reward, value, next_value)
        advantage = self._centre(estimate(config.discount, config.gae_lambda), rows)
        returns = value + estimate(config.discount, 1)  # Monte Carlo, up to any truncation.
        return Samples(
            view, steps.action, notes.first, notes.log_prob, advantage, returns, rows.valid
        )

    def _centre(self, advantage: Array, rows: Episodes) -> Array:
        valid, by = rows.valid, self.config.center_adv
        groups = jnp.cumsum(rows.extras.first).reshape(valid.shape) * (by == "episode")

        def mean(values: Array) -> Array:
            sums, counts = (
                jnp.zeros(valid.size + 1).at[groups].add(x * valid) for x in (values, 1.0)
            )
            return sums[groups] / counts[groups]

        if by != "none":
            advantage -= mean(advantage)
            advantage /= jnp.sqrt(mean(advantage**2)) + 1e-8
        if self.config.positive_adv:
            advantage -= jnp.min(advantage, where=valid, initial=jnp.inf)
        return advantage

    def _bonus(self, entropy: Array) -> Array:
        softened = jax.nn.softplus(entropy) if self.config.softplus_entropy else entropy
        return self.config.entropy_weight * softened

    def policy_loss(self, params: Params, batch: Samples) -> tuple[Array, Metrics]:
        choices = self.policy.replay(params, batch.view, batch.action, batch.first)
        log_ratio = jnp.where(batch.weight, choices.log_prob(batch.action) - batch.log_prob, 0)
        ratio, entropy = jnp.exp(log_ratio), choices.entropy()
        gain = clipped_surrogate(ratio, batch.advantage, self.config.clip)
        gain += (self.config.entropy_method == "regularized") * self._bonus(entropy)
        metrics = {"policy_loss": -gain, "entropy": entropy, "kl": ratio - 1 - log_ratio}
        metrics = {name: jnp.mean(batch.weight * x) for name, x in metrics.items()}
        return metrics["policy_loss"], metrics

    def critic_loss(self, params: Params, batch: Samples) -> Array:
        value, _ = Critic(self.config).apply(params, batch.view.obs)
        return -jnp.mean(batch.weight * value.log_prob(batch.returns[..., None]))

    def update(self, state: TeamState, batch: Samples) -> tuple[TeamState, Metrics]:
        batch = batch._replace(weight=batch.weight / batch.weight.mean())

        def loss(params: tuple[Params, Params], batch: Samples) -> tuple[Array, Metrics]:
            policy_loss, metrics = self.policy_loss(params[0], batch)
            critic_loss = self.critic_loss(params[1], batch)
            return policy_loss + critic_loss, metrics | {"critic_loss": critic_loss}

        # An LSTM steps through time, and needs many rows at once to be quick.
        whole = loss if self.config.lstm else functools.partial(piecewise, loss)
        params = state.policy.params, state.critic.params
        (grads, critic_grads), metrics = jax.grad(whole, has_aux=True)(params, batch)
        clipped, _ = optax.clip_by_global_norm(self.config.max_gradient_norm).update(grads, ())
        critic = state.critic.step(critic_grads, self._adam)
        state = state._replace(policy=state.policy.step(clipped, self._adam), critic=critic)
        return state, metrics | {"gradient_norm": optax.tree.norm(grads)}

    @functools.partial(jax.jit, static_argnums=(0, 3, 4))
    def evaluate(
        self, state: TeamState, key: Array, episodes: int, sampled: bool
    ) -> tuple[Scores, Episodes]:
        rows = self.play(state, key, episodes, sampled, refill=False)
        return first_scores(rows), rows

    @functools.partial(jax.jit, static_argnums=0)
    def attention(self, state: TeamState, rows: Episodes) -> Any:
        """M [row, time, agent, agent] of the policy, or else of the critic, if either has one."""
        view, steps = scale(state, rows.steps.obs), rows.steps
        choices = self.policy.replay(state.policy.params, view, steps.action, rows.extras.first)
        _, of_critic = Critic(self.config).apply(state.critic.params, view.obs)
        return of_critic if choices.attention is None else choices.attention


def scale(state: TeamState, view: View) -> View:
    return view._replace(obs=state.normalizer.scale(view.obs))
