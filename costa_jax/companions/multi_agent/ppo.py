"""The training of DICG (Li et al., 2021): PPO with one advantage and one ratio for the team."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.companions.multi_agent.critic import Critic
from costa_jax.companions.multi_agent.games.view import TeamEnv, View
from costa_jax.companions.multi_agent.policy import Choices, Memory, Policy
from costa_jax.companions.multi_agent.rollout import first_scores, play
from costa_jax.datasets.normalizer import Normalizer
from costa_jax.envs_mjx.episodes import Scores
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.multiplier import PidMultiplier
from costa_jax.nets.mlp import Params
from costa_jax.online.advantages import estimate_advantages
from costa_jax.online.ppo import Ppo, Samples, Terms
from costa_jax.optimize import Adam, Metrics, Trainable
from costa_jax.runs.companion import keys_at


class Vetted(NamedTuple):
    """The latest policy that kept the limit in every episode of an evaluation."""

    params: Params
    normalizer: Normalizer
    step: Array  # 0 until one has.


class TeamState(NamedTuple):
    policy: Trainable
    critic: Trainable
    normalizer: Normalizer
    key: Array
    iteration: Array
    step: Array  # Of the environment.
    multiplier: PidMultiplier | None = None
    vetted: Vetted | None = None

    def vet(self) -> "TeamState":
        return self._replace(vetted=Vetted(self.policy.params, self.normalizer, self.step))

    def for_playing(self) -> "TeamState":
        """The multiplier follows noisy episodes, so the last greedy policy may break the limit."""
        if self.vetted is None or self.vetted.step == 0:
            return self
        params, normalizer, step = self.vetted
        policy = self.policy._replace(params=params)
        return self._replace(policy=policy, normalizer=normalizer, step=step)


@dataclass(frozen=True)
class TeamPpo:
    config: TeamConfig
    env: TeamEnv

    @property
    def policy(self) -> Policy:
        return Policy(self.config, self.env.spec)

    @property
    def rows(self) -> int:
        spec = self.env.spec
        config = self.config
        return max(math.ceil(config.agent_steps / (spec.agents * spec.horizon)), config.minibatches)

    @property
    def _adam(self) -> optax.GradientTransformation:
        return Adam(self.config.learning_rate, eps=1e-5)

    @property
    def ppo(self) -> Ppo:
        """Of the policy and the critic, as a pair. Only the policy's gradient is clipped."""
        config = self.config
        return Ppo(
            self._evaluate,
            (_clipped(self._adam, config.max_gradient_norm), self._adam),
            config.epochs,
            config.minibatches,
            config.clip,
            config.entropy_weight * (config.entropy_method == "regularized"),
            transform_entropy=self._soften,
            row_by_row=not config.lstm,  # An LSTM needs many rows at once to be quick.
        )

    @functools.partial(jax.jit, static_argnums=0)
    def init(self, key: Array) -> TeamState:
        policy_key, critic_key, key = jax.random.split(key, 3)
        spec = self.env.spec
        critic = Critic(self.config).init(critic_key, spec.blank_view().obs)
        state = TeamState(
            Trainable.create(self.policy.start(policy_key), self._adam),
            Trainable.create(critic, self._adam),
            Normalizer.identity(spec.obs_size),
            key,
            iteration=jnp.int32(0),
            step=jnp.int32(0),
        )
        if not self.config.lagrangian:
            return state
        return state.vet()._replace(multiplier=PidMultiplier.start(jnp.zeros(())))

    @functools.partial(jax.jit, static_argnums=0)
    def iterate(self, state: TeamState) -> tuple[TeamState, Metrics, Scores]:
        config = self.config
        play_key, shuffle_key = keys_at(state.key, state.iteration, 2)
        rows = self.play(state, play_key, self.rows, sampled=True, refill=config.refill)
        scores = first_scores(rows)
        if state.multiplier is not None:
            excess = scores.costs.mean() / max(self.env.spec.limit.total, 1) - config.cost_target
            gains = config.proportional_gain, config.integral_gain, 0.0
            state = state._replace(multiplier=state.multiplier.update(excess, *gains))
        state, metrics = self.update(state, self.label(state, rows), rows.valid, shuffle_key)
        if state.multiplier is not None:
            metrics["multiplier"] = state.multiplier.value
        if config.standardize:
            view = rows.steps.obs
            seen = Normalizer.fit(view.obs, rows.valid[..., None] & view.present)
            normalizer = state.normalizer.blend(seen, 1 / (state.iteration + 1))
            state = state._replace(normalizer=normalizer)
        state = state._replace(iteration=state.iteration + 1, step=state.step + rows.valid.sum())
        return state, metrics, scores

    def act(
        self, state: TeamState, memory: Memory, view: View, key: Array | None
    ) -> tuple[Memory, Array, Choices]:
        return self.policy.act(state.policy.params, memory, self.scale(state, view), key)

    def scale(self, state: TeamState, view: View) -> View:
        """Observations that need no scaling keep their type, which may be far smaller."""
        if not self.config.standardize:
            return view
        return view._replace(obs=state.normalizer.scale(view.obs))

    def play(
        self, state: TeamState, key: Array, rows: int, sampled: bool, refill: bool
    ) -> Episodes:
        def act(memory: Memory, view: View, key: Array) -> tuple[Memory, Array, Choices]:
            return self.act(state, memory, view, key if sampled else None)

        return play(self.env, act, self.policy.blank_memory, key, rows, refill, self.config.task)

    def label(self, state: TeamState, rows: Episodes) -> Samples:
        """[row, time]. An observation is the view, and whether the step starts an episode."""
        config = self.config
        steps = rows.steps
        notes = rows.extras
        view = self.scale(state, steps.obs)
        next_view = self.scale(state, view._replace(obs=steps.next_obs))
        value, next_value = (self._value(state, x.obs) for x in (view, next_view))
        reward = steps.reward
        if state.multiplier is not None:
            # In units of a mean step's reward, so that the gains suit any robot.
            reward -= state.multiplier.value * jnp.abs(reward).mean(where=rows.valid) * steps.cost
        if config.entropy_method == "max":
            reward += config.entropy_weight * self._soften(notes.entropy)
        estimate = functools.partial(estimate_advantages, rows, reward, value, next_value)
        advantage = self._centre(estimate(config.discount, config.gae_lambda), rows)
        returns = value + estimate(config.discount, 1)  # Monte Carlo, up to any truncation.
        return Samples((view, notes.first), steps.action, notes.log_prob, advantage, returns)

    def _value(self, state: TeamState, obs: Array) -> Array:
        """A CPU takes one row at a time, which then stays in its cache."""

        def value(obs: Array) -> Array:
            return Critic(self.config).apply(state.critic.params, obs)[0].mean[..., 0]

        in_turn = functools.partial(jax.lax.map, value)
        return jax.lax.platform_dependent(obs, cpu=in_turn, default=value)

    def _centre(self, advantage: Array, rows: Episodes) -> Array:
        valid = rows.valid
        by = self.config.center_adv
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

    def _soften(self, entropy: Array) -> Array:
        return jax.nn.softplus(entropy) if self.config.softplus_entropy else entropy

    def _evaluate(self, params: tuple[Params, Params], batch: Samples) -> Terms:
        policy, critic = params
        view, first = batch.obs
        choices = self.policy.replay(policy, view, batch.action, first)
        value, _ = Critic(self.config).apply(critic, view.obs)
        value_loss = -value.log_prob(batch.value_target[..., None])
        return Terms(choices.log_prob(batch.action), choices.entropy(), value_loss)

    def update(
        self, state: TeamState, samples: Samples, valid: Array, key: Array
    ) -> tuple[TeamState, Metrics]:
        (policy, critic), each = self.ppo.update((state.policy, state.critic), samples, valid, key)
        mean = jax.tree.map(jnp.mean, each)
        return state._replace(policy=policy, critic=critic), {
            "critic_loss": mean["value_loss"],
            "entropy": mean["entropy"],
            "gradient_norm": mean["gradient_norm"][0],
            "kl": mean["kl"],
            "policy_loss": mean["policy_loss"] - mean["entropy_bonus"],
        }

    @functools.partial(jax.jit, static_argnums=(0, 3, 4))
    def evaluate(
        self, state: TeamState, key: Array, episodes: int, sampled: bool
    ) -> tuple[Scores, Episodes]:
        rows = self.play(state, key, episodes, sampled, refill=False)
        return first_scores(rows), rows

    @functools.partial(jax.jit, static_argnums=0)
    def attention(self, state: TeamState, rows: Episodes) -> Any:
        """M [row, time, agent, agent] of the policy, or else of the critic, if either has one."""
        view = self.scale(state, rows.steps.obs)
        steps = rows.steps
        choices = self.policy.replay(state.policy.params, view, steps.action, rows.extras.first)
        _, of_critic = Critic(self.config).apply(state.critic.params, view.obs)
        return of_critic if choices.attention is None else choices.attention


def _clipped(inner: optax.GradientTransformation, norm: float) -> optax.GradientTransformation:
    """Unlike a chain, it has the inner state alone, which is what checkpoints hold."""
    clip = optax.clip_by_global_norm(norm)

    def update(grads: Params, state: Any, params: Params) -> tuple[Params, Any]:
        return inner.update(clip.update(grads, ())[0], state, params)

    return optax.GradientTransformation(inner.init, update)
