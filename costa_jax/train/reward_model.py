"""A reward model for tasks whose rewards differ: shared features, and weights for each task.

Shared features predict a task's reward on steps that only other tasks' logs contain. The features
of a task's best episodes then give their return in any task, as in Barreto et al., "Successor
Features for Transfer in Reinforcement Learning" (2017).
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax import prng
from costa_jax.config.schema import Config, CostModelConfig
from costa_jax.datasets.payoffs import Payoffs
from costa_jax.datasets.transition import Transition
from costa_jax.nets.mlp import Mlp, Params
from costa_jax.optimize import Adam, Metrics, Trainable
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.train.schedule import steps_or_epochs
from costa_jax.train.stage import Inputs, Stage

_FEATURES = 16
_SHRINKAGE = 1e-3  # Pulls the tasks' weights together wherever their logs do not differ.
_MEMORY = 0.98  # The decay of the running means.
_STEPS_ALIKE = 8  # Neighbouring steps have correlated errors, so this many count as one.


class RewardModelState(NamedTuple):
    model: Trainable
    squared_error: Array
    best_features: Array  # [task, feature]; their mean over the task's best safe episodes.


class RewardModelStage(Stage):
    """It trains beside the cost models, with their sizes. Steps have scaled observations."""

    config: CostModelConfig

    @classmethod
    def of(cls, config: Config, problem: Problem) -> Stage | None:
        return cls(config.cost_model, problem) if problem.rewards_differ else None

    def steps(self, rows: int) -> int:
        return steps_or_epochs(self.config, rows)

    @property
    def net(self) -> Mlp:
        return Mlp(self.config.hidden, _FEATURES, nn.swish)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return Adam(self.config.learning_rate)

    def init(self, key: Array) -> RewardModelState:
        blank = self.problem.blank_steps()
        by_task = jnp.zeros((self.problem.tasks, _FEATURES))
        net = self.net.init(key, blank.obs, blank.action, blank.next_obs)
        model = Trainable.create({"net": net, "own": by_task}, self.optimizer)
        return RewardModelState(model, jnp.float32(1), by_task)

    def draw(self, sampler: Sampler, key: Array) -> tuple[Transition, Transition]:
        """A batch, and steps of the best safe episodes."""
        row_key, best_key = prng.split(key)
        return sampler.random(row_key, self.config.batch_size), sampler.exemplars(best_key, 4, 8)

    def update(
        self, state: RewardModelState, batch: tuple[Transition, Transition], inputs: Inputs
    ) -> tuple[RewardModelState, Metrics]:
        steps, exemplars = batch
        model, metrics = state.model.descend(lambda x: self.loss(x, steps), self.optimizer)
        best = self._features(model.params, exemplars).mean(axis=(1, 2))
        means = optax.incremental_update((metrics["loss"], best), state[1:], 1 - _MEMORY)
        return RewardModelState(model, *means), metrics

    def loss(self, params: Params, batch: Transition) -> tuple[Array, Metrics]:
        """The squared error of standardised rewards [task, batch]."""
        predicted = jnp.sum(self._features(params, batch) * self.weights(params)[:, None], axis=-1)
        error = jnp.mean((predicted - self._payoffs.standardize(batch.reward)) ** 2)
        return error + _SHRINKAGE * jnp.sum(params["own"] ** 2, axis=-1).mean(), {"loss": error}

    def weights(self, params: Params) -> Array:
        """[task, feature]"""
        return params["own"] + 1 / _FEATURES

    def label_as(self, state: RewardModelState, task: Array, steps: Transition) -> Array:
        """The predicted reward of each step in one task."""
        params = state.model.params
        standard = self._features(params, steps) @ self.weights(params)[task]
        return self._payoffs.mean + self._payoffs.deviation * standard

    def log_likelihood(self, state: RewardModelState, step: Transition) -> Array:
        """The log-likelihood [task] of one step's reward, under outlier-robust Cauchy errors."""
        params = state.model.params
        predicted = self.weights(params) @ self._features(params, step)
        error = predicted - self._payoffs.standardize(step.reward)
        return -jnp.log1p(error**2 / (4 * state.squared_error + 1e-3)) / _STEPS_ALIKE

    def _features(self, params: Params, steps: Transition) -> Array:
        return self.net.apply(params["net"], steps.obs, steps.action, steps.next_obs)

    @property
    def _payoffs(self) -> Payoffs:
        assert self.problem.payoffs
        return self.problem.payoffs
