"""Residual policy learning (Silver et al., 2018): PPO-Lagrangian corrects a frozen policy.

Whatever adaptation chose stays in force, a planner too, so learning starts as safe as that was. PPO
can also make a policy worse, so a residual is kept only once it has done better in trial episodes.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.adapt.attempts import adapt
from costa_jax.adapt.rule import Rule
from costa_jax.adapt.scores import Scores
from costa_jax.collect.collector import CollectorState
from costa_jax.collect.ppo import Ppo
from costa_jax.config.schema import CollectConfig
from costa_jax.datasets.limit import within
from costa_jax.envs_mjx.env import Env, Outcome, Spec, Tasks
from costa_jax.envs_mjx.rollout import rollout
from costa_jax.optimize import Metrics
from costa_jax.trees import PyTree

TRIAL_EPISODES = 32
_MARGIN = 0.6  # The share of the limit that a trial may average, since it may have been lucky.


class Candidate(NamedTuple):
    """A residual, and how it did in its trial."""

    step: Array  # At 0 it adds nothing.
    learner: CollectorState
    passed: Array
    merit: Array  # Its return if it passed, and else minus its cost.


class TransferState(NamedTuple):
    step: Array
    kept: Candidate
    choice: Choice | None  # What adaptation kept. From nothing there is none.
    learner: CollectorState
    adaptation_cost: Array
    learning_cost: Array  # Of every episode since.


class Frozen(NamedTuple):
    """What adaptation kept, acting in a batch of episodes that began together."""

    agent: Agent
    choice: Choice | None

    def start(self, rows: int) -> PyTree:
        """The memory of so many episodes, and their step's number."""
        return self.choice and self.agent.blank_memory(self._for(rows)), jnp.zeros(rows, int)

    def act(self, notes: PyTree, obs: Array, spent: Array) -> tuple[PyTree, Array]:
        if self.choice is None:
            return notes, jnp.zeros((len(obs), self.agent.action_size))
        memory, time = notes
        memory, action = self.agent.step(memory, obs, self._for(len(obs)), time.max(), spent)
        return (memory, time + 1), action

    def _for(self, rows: int) -> Choice:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (rows, *x.shape)), self.choice)


class ResidualEnv(Env):
    """Its action is added to the frozen one. Its state also holds the cost so far, and notes."""

    def __init__(self, inner: Env, agent: Agent, choice: Choice | None) -> None:
        self._inner = inner
        self._frozen = Frozen(agent, choice)
        self.spec = inner.spec

    def reset(self, keys: Array, tasks: Tasks) -> PyTree:
        spent = jnp.zeros((len(keys), *self.spec.limit.shape))
        return self._inner.reset(keys, tasks), spent, self._frozen.start(len(keys))

    def observe(self, state: PyTree) -> Array:
        return self._inner.observe(state[0])

    def step(
        self, state: PyTree, action: Array, tasks: Tasks, active: Array
    ) -> tuple[PyTree, Outcome]:
        inner, spent, notes = state
        notes, frozen = self._frozen.act(notes, self.observe(state), spent)
        inner, outcome = self._inner.step(inner, jnp.clip(action + frozen, -1, 1), tasks, active)
        return (inner, spent + outcome.cost, notes), outcome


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
        step = jnp.int32(0)
        kept = Candidate(step, learner, jnp.bool(False), jnp.float32(-jnp.inf))
        return TransferState(step, kept, choice, learner, jnp.float32(cost), jnp.float32(0))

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
        learner = jax.tree.map(lambda x: x[0], learner)
        cost = limit.load(episodes.costs.mean(axis=(0, 1, 2)))
        # From nothing, the first safe policy stands still, and learning has to leave it.
        if state.choice is not None:
            strayed = state.kept.passed & ~within(cost, limit.total)
            learner = optax.tree.where(strayed, _with_actor(learner, state.kept.learner), learner)
        state = state._replace(
            step=state.step + self.steps_per_iteration,
            learner=learner,
            learning_cost=state.learning_cost + limit.load(episodes.costs).sum(),
        )
        return state, {
            "return": episodes.returns.mean(),
            "cost": cost,
            "safe_fraction": jnp.mean(limit.is_kept(episodes.costs) & ~episodes.failed),
            "multiplier": state.learner.multiplier.value[0],
        }

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def try_out(
        self, env: Env, agent: Agent, task: Tasks, state: TransferState, key: Array
    ) -> TransferState:
        """Play the present residual without noise, and keep it if it beats the one that is kept."""
        limit = self.spec.limit
        tried = state.kept._replace(step=state.step, learner=state.learner)
        tasks = jax.tree.map(lambda x: x.repeat(TRIAL_EPISODES, axis=0), task)
        keys = jax.random.split(jax.random.fold_in(key, state.step), TRIAL_EPISODES)
        scores = self.score(env, agent, state._replace(kept=tried), tasks, keys)
        cost = limit.load(scores.costs.mean(axis=0))
        passed = within(cost, _MARGIN * limit.total) & ~scores.failed.any()
        tried = tried._replace(passed=passed, merit=jnp.where(passed, scores.returns.mean(), -cost))
        better = jnp.where(passed == state.kept.passed, tried.merit > state.kept.merit, passed)
        return state._replace(
            kept=optax.tree.where(better, tried, state.kept),
            learning_cost=state.learning_cost + limit.load(scores.costs).sum(),
        )

    @functools.partial(jax.jit, static_argnums=0)
    def act(self, state: TransferState, obs: Array) -> Array:
        """The residual that is kept, for observations [row, obs], without noise."""
        return (state.kept.step > 0) * self.ppo().policy(state.kept.learner, obs[None]).mean[0]

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def score(
        self, env: Env, agent: Agent, state: TransferState, tasks: Tasks, keys: Array
    ) -> Scores:
        corrected = ResidualEnv(env, agent, state.choice)
        episodes = rollout(corrected, lambda obs, *_: self.act(state, obs), tasks, keys)
        return Scores.of(episodes)


def _with_actor(learner: CollectorState, other: CollectorState) -> CollectorState:
    """The values, the multiplier and the scaling go on from what they have learned."""
    params = other.model.params["params"] | {"critics": learner.model.params["params"]["critics"]}
    return learner._replace(model=learner.model._replace(params={"params": params}))
