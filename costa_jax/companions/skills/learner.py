"""What SAC and PPO over skills share: their networks, their state and the loop of rounds."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.pictures import Encoder
from costa_jax.companions.skills.config import SkillsConfig
from costa_jax.companions.skills.skill_env import SkillEnv
from costa_jax.config.schema import Widths
from costa_jax.envs_mjx.env import Goals, Spec
from costa_jax.envs_mjx.episodes import Scores, play
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.nets.mlp import Mlp, Net
from costa_jax.optimize import Metrics
from costa_jax.runs.companion import keys_at, repeat_until

_CHANNELS = 16


class Head(Net):
    hidden: Widths
    size: int
    activation: Callable[[Array], Array]
    output_scale: float = 1.0

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        features = Encoder(_CHANNELS)(obs, None)
        return Mlp(self.hidden, self.size, self.activation, self.output_scale)(features)


class SkillState(NamedTuple):
    agent: Any
    key: Array
    rounds: Array
    first_reward: Array  # The step that first earned more than 0, or else 0.
    step: Array  # Of the environment.


class Tally(NamedTuple):
    """Sums over rounds."""

    scores: Scores
    metrics: Metrics
    episodes: Array
    updates: Array


@dataclass(frozen=True)
class Learner:
    """It learns between rounds of whole episodes. An algorithm supplies the first three methods."""

    config: SkillsConfig
    spec: Spec
    goals: Goals | None = None

    def start(self, key: Array) -> Any:
        raise NotImplementedError

    def choose(self, agent: Any, obs: Array, key: Array | None) -> Array:
        """A sample, or without a key the likeliest action."""
        raise NotImplementedError

    def learn(
        self, state: SkillState, episodes: Episodes, key: Array
    ) -> tuple[Any, Metrics, Array]:
        """The new agent, the sums of its updates' metrics, and their number."""
        raise NotImplementedError

    def explore(self, state: SkillState, obs: Array, key: Array) -> Array:
        return self.choose(state.agent, obs, key)

    @functools.partial(jax.jit, static_argnums=0)
    def init(self, key: Array) -> SkillState:
        start_key, key = jax.random.split(key)
        zero = jnp.int32(0)
        return SkillState(self.start(start_key), key, zero, zero, zero)

    @functools.partial(jax.jit, static_argnums=0)
    def train(self, env: SkillEnv, state: SkillState, until: int) -> tuple[SkillState, Tally]:
        return repeat_until(jax.jit(functools.partial(self._round, env)), state, until)

    def _round(self, env: SkillEnv, state: SkillState) -> tuple[SkillState, Tally]:
        config = self.config
        play_key, learn_key = keys_at(state.key, state.rounds, 2)
        explore = functools.partial(self.explore, state)
        episodes = play(env, explore, config.task, play_key, config.envs)
        agent, metrics, updates = self.learn(state, episodes, learn_key)
        clock = state.step + jnp.cumsum(episodes.extras.steps)
        paid = episodes.steps.reward.ravel() > 0
        first = jnp.where(state.first_reward, state.first_reward, paid.any() * clock[paid.argmax()])
        scores = jax.tree.map(lambda x: x.sum(dtype=float), Scores.of(episodes))
        state = SkillState(agent, state.key, state.rounds + 1, first, clock[-1])
        return state, Tally(scores, metrics, jnp.int32(config.envs), updates)

    @functools.partial(jax.jit, static_argnums=(0, 4, 5))
    def evaluate(
        self, env: SkillEnv, agent: Any, key: Array, count: int, sampled: bool
    ) -> tuple[Scores, Array]:
        """Also the paths [episode, decision, step, 2], which are NaN where nothing ran."""

        def policy(obs: Array, key: Array) -> Array:
            return self.choose(agent, obs, key if sampled else None)

        return scores_and_paths(play(env, policy, self.config.task, key, count))


def scores_and_paths(episodes: Episodes) -> tuple[Scores, Array]:
    paths = jnp.where(episodes.valid[..., None, None], episodes.extras.position, jnp.nan)
    return Scores.of(episodes), paths
