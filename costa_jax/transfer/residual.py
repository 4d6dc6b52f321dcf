"""Residual policy learning (Silver et al., 2018): PPO-Lagrangian corrects a frozen policy.

Whatever adaptation chose stays in force, a planner too, so learning starts as safe as that was.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.adapt.attempts import adapt
from costa_jax.adapt.rule import Rule
from costa_jax.adapt.simulation import Scores
from costa_jax.collect.collector import CollectorState
from costa_jax.collect.ppo import Ppo
from costa_jax.config.schema import CollectConfig
from costa_jax.envs_mjx.env import Env, Outcome, Spec, Tasks
from costa_jax.envs_mjx.rollout import rollout
from costa_jax.optimize import Metrics


class TransferState(NamedTuple):
    step: Array
    choice: Choice | None  # What adaptation kept. From nothing there is none.
    learner: CollectorState
    adaptation_cost: Array
    learning_cost: Array  # Of every episode since.


def frozen_action(agent: Agent, choice: Choice | None, obs: Array, spent: Array) -> Array:
    """For observations [row, obs]."""
    if choice is None:
        return jnp.zeros((len(obs), agent.action_size))
    rows = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(obs), *x.shape)), choice)
    return agent.act(obs, rows, spent)


class ResidualEnv(Env):
    """Its action is added to the frozen policy's. Its state also holds the cost so far."""

    def __init__(self, inner: Env, agent: Agent, choice: Choice | None) -> None:
        self._inner = inner
        self._frozen = functools.partial(frozen_action, agent, choice)
        self.spec = inner.spec

    def reset(self, keys: Array, tasks: Tasks) -> tuple[Any, Array]:
        return self._inner.reset(keys, tasks), jnp.zeros((len(keys), *self.spec.limit.shape))

    def observe(self, state: Any) -> Array:
        return self._inner.observe(state[0])

    def step(self, state: Any, action: Array, tasks: Tasks, active: Array) -> tuple[Any, Outcome]:
        inner, spent = state
        action = jnp.clip(action + self._frozen(self.observe(state), spent), -1, 1)
        inner, outcome = self._inner.step(inner, action, tasks, active)
        return (inner, spent + outcome.cost), outcome


class Residual(NamedTuple):
    """What is static about a transfer. Its `spec` has the limit to keep."""

    config: CollectConfig
    spec: Spec

    def __hash__(self) -> int:
        return hash((self.config, repr(self.spec)))  # Several limits are a dictionary.

    @property
    def steps_per_iteration(self) -> int:
        return self.config.episodes_per_iteration * self.spec.horizon

    def ppo(self, env: Env | None = None) -> Ppo:
        """Without an environment, it can act but not learn."""
        env = env or Env()
        env.spec = self.spec
        return Ppo(self.config, env)

    def begin(self, key: Array, choice: Choice | None, cost: Any = 0.0) -> TransferState:
        learner = self.ppo().init(key)
        return TransferState(jnp.int32(0), choice, learner, jnp.float32(cost), jnp.float32(0))

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def adapt(self, env: Env, rule: Rule, task: Tasks, key: Array) -> TransferState:
        """`task` is a batch of one, here and below."""
        key, adapt_key = jax.random.split(key)
        adaptation = adapt(env, rule, task, adapt_key[None])
        choice = jax.tree.map(lambda x: x[0], adaptation.kept)
        return self.begin(key, choice, adaptation.costs.sum())

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def iterate(
        self, env: Env, agent: Agent, task: Tasks, state: TransferState, key: Array
    ) -> tuple[TransferState, Metrics]:
        """Explore, and learn from it. The metrics are of the episodes that explored."""
        inputs = jax.tree.map(lambda x: x[None], (state.learner, task, key, jnp.bool(True)))
        learner, episodes = self.ppo(ResidualEnv(env, agent, state.choice)).iterate(*inputs)
        limit = self.spec.limit
        state = state._replace(
            step=state.step + self.steps_per_iteration,
            learner=jax.tree.map(lambda x: x[0], learner),
            learning_cost=state.learning_cost + limit.load(episodes.costs).sum(),
        )
        return state, {
            "return": episodes.returns.mean(),
            "cost": limit.load(episodes.costs).mean(),
            "safe_fraction": jnp.mean(limit.is_kept(episodes.costs) & ~episodes.failed),
            "multiplier": state.learner.multiplier.value[0],
        }

    @functools.partial(jax.jit, static_argnums=0)
    def act(self, agent: Agent, state: TransferState, obs: Array, spent: Array) -> Array:
        """For observations [row, obs], without noise."""
        residual = self.ppo().policy(state.learner, obs[None]).mean[0]
        # Before any learning, the verdict must be that of the frozen policy itself.
        residual *= state.step > 0
        return jnp.clip(frozen_action(agent, state.choice, obs, spent) + residual, -1, 1)

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def score(
        self, env: Env, agent: Agent, state: TransferState, tasks: Tasks, keys: Array
    ) -> Scores:
        episodes = rollout(
            env, lambda obs, _, spent: self.act(agent, state, obs, spent), tasks, keys
        )
        return Scores.of(episodes)
