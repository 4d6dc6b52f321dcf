"""The `cost_model` stage: an ensemble per task that tells which transitions cost, and how much.

COSTA: "Cost-aware Offline Safe Meta Reinforcement Learning with Robust In-Distribution Online Task
Adaptation".
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax import prng
from costa_jax.config.schema import Config, CostModelConfig
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.limit import columns
from costa_jax.datasets.transition import Transition
from costa_jax.nets.cost_distribution import CostDistribution
from costa_jax.nets.mlp import Ensemble, Params
from costa_jax.optimize import Adam, Metrics, Trainable
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.train.schedule import steps_or_epochs
from costa_jax.train.stage import Inputs, Stage
from costa_jax.trees import where_rows

_FOLD = 5  # The last row of every five is held out.


class CostModelState(NamedTuple):
    """Every leaf leads with the task axis."""

    model: Trainable
    best_params: Params
    best_recall: Array  # Of unsafe held-out steps; -1 until it is first measured.


class CostModelStage(Stage):
    config: CostModelConfig

    @classmethod
    def of(cls, config: Config, problem: Problem) -> Stage | None:
        return cls(config.cost_model, problem)

    def steps(self, rows: int) -> int:
        return steps_or_epochs(self.config, rows)

    @property
    def net(self) -> Ensemble:
        outputs = CostDistribution.width(self.problem.cost_count, self.problem.cost_sizes)
        return Ensemble(self.config.hidden, self.config.members, nn.swish, outputs)

    @property
    def optimizer(self) -> optax.GradientTransformation:
        return Adam(self.config.learning_rate)

    def init(self, key: Array) -> CostModelState:
        def init_task(key: Array) -> CostModelState:
            params = self.net.init(key, *_inputs(self.problem.blank_steps()))
            return CostModelState(Trainable.create(params, self.optimizer), params, jnp.float32(-1))

        return jax.vmap(init_task)(prng.split(key, self.problem.tasks))

    def carry_over(self, old: CostModelState, fresh: CostModelState) -> CostModelState:
        """The best recall was of other logs."""
        return super().carry_over(old, fresh)._replace(best_recall=fresh.best_recall)

    def draw(self, sampler: Sampler, key: Array) -> Transition:
        return sampler.take(sampler.rows(key, self._training_rows))

    def update(
        self, state: CostModelState, batch: Transition, inputs: Inputs
    ) -> tuple[CostModelState, Metrics]:
        """Take a gradient step, and now and then keep the parameters that validate best."""
        step, steps = jnp.asarray(inputs.step), jnp.asarray(inputs.steps)

        def update_task(model: Trainable, batch: Transition) -> tuple[Trainable, Metrics]:
            return model.descend(lambda params: self.loss(params, batch), self.optimizer)

        model, metrics = jax.vmap(update_task)(state.model, batch)
        state = state._replace(model=model)
        # Never before a whole interval: an untrained model can have perfect recall.
        interval = jnp.maximum(steps // self.config.validations, 1)
        state = jax.lax.cond(
            (step + 1 >= interval) & ((steps - 1 - step) % interval == 0),
            lambda: self._validate(state, inputs.sampler),
            lambda: state._replace(
                best_params=where_rows(state.best_recall < 0, model.params, state.best_params)
            ),
        )
        return state, {**metrics, "best_recall": jnp.maximum(state.best_recall, 0)}

    def loss(self, params: Params, batch: Transition) -> tuple[Array, Metrics]:
        """Each member's negative log-likelihood and weight decay, summed over the members."""
        error = self.predict(params, batch).loss(columns(batch))
        layers = params["params"]["members"]
        rates = self.config.weight_decay
        decay = sum(
            rates[min(index, len(rates) - 1)] * jnp.sum(layers[f"layer_{index}"]["kernel"] ** 2) / 2
            for index in range(len(layers))
        )
        return self.config.members * error + decay, {"loss": error}

    def predict(self, params: Params, steps: Transition) -> CostDistribution:
        """One task's distributions [member, ..., cost]."""
        outputs = self.net.apply(params, *_inputs(steps))
        return CostDistribution.of(outputs, self.problem.cost_sizes)

    def probability(self, params: Params, steps: Transition) -> Array:
        """The probability that each transition costs in one task, shaped as its cost."""
        return self._as_cost(self.predict(params, steps).probability.mean(axis=0))

    def label(self, params: Params, steps: Transition) -> Array:
        """Each transition's likeliest cost in one task. Where sizes do not differ, it is 0 or 1."""
        predicted = self.predict(params, steps)
        size = 1.0 if predicted.log_size is None else jnp.exp(predicted.log_size.mean.mean(axis=0))
        return self._as_cost(jnp.where(predicted.probability.mean(axis=0) >= 0.5, size, 0.0))

    def label_as(self, state: CostModelState, task: Array, steps: Transition) -> Array:
        """`label`, by the best parameters of one task's model."""
        return self.label(jax.tree.map(lambda x: x[task], state.best_params), steps)

    def foresee(self, params: Params, steps: Transition) -> Array:
        """The likelihood [task, ...] of each step's costs under every task's model, from 0 to 1.

        It is the probability of which costs arose, times the likelihood of their sizes relative to
        the best task's.
        """
        costs = columns(steps)
        predicted = jax.vmap(self.predict, (0, None))(params, steps)  # [task, member, ..., cost]
        chance = predicted.probability.mean(axis=1)
        foreseen = jnp.where(costs > 0, chance, 1 - chance).prod(axis=-1)
        if predicted.log_size is None:
            return foreseen
        by_task = jax.nn.logsumexp(predicted.size_log_prob(costs).sum(axis=-1), axis=1)
        return foreseen * jnp.exp(by_task - by_task.max(axis=0))

    def _as_cost(self, by_cost: Array) -> Array:
        return by_cost if self.problem.cost_limits else by_cost[..., 0]

    def _training_rows(self, task: Dataset, key: Array) -> Array:
        index = prng.randint(key, (self.config.batch_size,), 0, task.size - task.size // _FOLD)
        return index + index // (_FOLD - 1)

    def _validate(self, state: CostModelState, sampler: Sampler) -> CostModelState:
        def held_out_rows(size: Array) -> Array:
            spread = jnp.linspace(0, size // _FOLD, self.config.validation_rows, endpoint=False)
            return jnp.minimum(_FOLD * spread.astype(int) + _FOLD - 1, size - 1)

        batch = sampler.take(jax.vmap(held_out_rows)(sampler.data.size))
        unsafe = columns(batch) > 0
        labelled = batch._replace(cost=jax.vmap(self.label)(state.model.params, batch))
        found = jnp.sum(columns(labelled) > 0, axis=(1, 2), where=unsafe)
        recall = found / jnp.maximum(unsafe.sum(axis=(1, 2)), 1)
        if self.problem.cost_sizes:  # Recall says nothing of sizes, so the latest model is kept.
            return CostModelState(state.model, state.model.params, recall)
        best_params = where_rows(recall >= state.best_recall, state.model.params, state.best_params)
        return CostModelState(state.model, best_params, jnp.maximum(recall, state.best_recall))


def _inputs(steps: Transition) -> tuple[Array, ...]:
    return steps.obs, steps.action, steps.next_obs
