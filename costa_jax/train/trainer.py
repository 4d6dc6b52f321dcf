"""One state for every model, and one compiled function that trains them all."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from costa_jax.config.schema import Config
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.normalizer import Normalizer
from costa_jax.datasets.transition import Transition
from costa_jax.optimize import Metrics, Trainable
from costa_jax.train.context import ContextStage
from costa_jax.train.cost_model import CostModelStage, CostModelState
from costa_jax.train.cpq import Cpq
from costa_jax.train.cvae import CvaeStage
from costa_jax.train.in_sample import InSample
from costa_jax.train.policy import PolicyBatch, PolicyLearner, PolicyState
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.train.schedule import Schedule, Window, make_schedule

STORED_CONTEXTS = 10
_LEARNERS = {"cpq": Cpq, "in-sample": InSample}


class TrainState(NamedTuple):
    step: Array
    key: Array  # Raw key data. Each step folds its count into it.
    normalizer: Normalizer
    cvae: Trainable
    cost_model: CostModelState
    context: Trainable
    policy: PolicyState
    offline_contexts: Array  # [task, context, size], so that a checkpoint needs no dataset.


Update = Callable[[TrainState, Sampler, Array], tuple[Any, Metrics]]


@dataclass(frozen=True)
class Trainer:
    """Pure functions of (state, data). `rows` is the length of the longest dataset."""

    config: Config
    problem: Problem
    rows: int

    @property
    def schedule(self) -> Schedule:
        return make_schedule(self.config, self.rows)

    @property
    def cvae(self) -> CvaeStage:
        return CvaeStage(self.config.cvae, self.problem)

    @property
    def cost_model(self) -> CostModelStage:
        return CostModelStage(self.config.cost_model, self.problem)

    @property
    def context(self) -> ContextStage:
        return ContextStage(self.config.context, self.problem)

    @property
    def policy(self) -> PolicyLearner:
        return _LEARNERS[self.config.learner](self.config, self.problem)

    def init(self, data: Dataset) -> TrainState:
        state = _blank_state(self)
        if not self.config.standardize:
            return state
        valid = jnp.arange(self.rows) < data.size[:, None]
        return state._replace(normalizer=jax.jit(Normalizer.fit)(data.steps.obs, valid))

    def blank_state(self) -> TrainState:
        """The state before any data is seen."""
        keys = jax.random.split(jax.random.key(self.config.seed), 5)
        contexts = (self.problem.tasks, STORED_CONTEXTS, self.config.context.size)
        return TrainState(
            step=jnp.int32(0),
            key=jax.random.key_data(keys[0]),
            normalizer=Normalizer.identity(self.problem.obs_size),
            cvae=self.cvae.init(keys[1]),
            cost_model=self.cost_model.init(keys[2]),
            context=self.context.init(keys[3]),
            policy=self.policy.init(keys[4]),
            offline_contexts=jnp.zeros(contexts),
        )

    @functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
    def train_chunk(
        self, state: TrainState, data: Dataset
    ) -> tuple[TrainState, dict[str, Metrics]]:
        """Take `loop.chunk_steps` steps, of which any past the schedule's end do nothing.

        Metrics are means over the tasks and over the steps in which their stage ran.
        """
        sampler = Sampler(data, state.normalizer)
        step_key, context_key = jax.random.split(jax.random.wrap_key_data(state.key))
        state, (ran, metrics) = jax.lax.scan(
            lambda state, _: self._step(state, sampler, jax.random.fold_in(step_key, state.step)),
            state,
            length=self.config.loop.chunk_steps,
        )
        means = {
            stage: {name: x.sum() / jnp.maximum(ran[stage].sum(), 1) for name, x in values.items()}
            for stage, values in metrics.items()
        }
        contexts = self.context.embed_offline(
            state.context.params, sampler, context_key, STORED_CONTEXTS
        )
        return state._replace(offline_contexts=contexts), means

    def _step(
        self, state: TrainState, sampler: Sampler, key: Array
    ) -> tuple[TrainState, tuple[dict[str, Array], dict[str, Metrics]]]:
        updates: dict[str, Update] = {
            "cvae": self._update_cvae,
            "cost_model": self._update_cost_model,
            "context": self._update_context,
            "policy": self._update_policy,
        }
        ran, metrics = {}, {}
        for index, (stage, update) in enumerate(updates.items()):
            window: Window = getattr(self.schedule, stage)
            ran[stage] = (state.step >= window.start) & (state.step < window.stop)
            apply = functools.partial(update, state, sampler, jax.random.fold_in(key, index))
            part, metrics[stage] = _when(ran[stage], apply, getattr(state, stage))
            state = state._replace(**{stage: part})
        step = jnp.minimum(state.step + 1, self.schedule.total_steps)
        return state._replace(step=step), (ran, metrics)

    def _update_cvae(
        self, state: TrainState, sampler: Sampler, key: Array
    ) -> tuple[Trainable, Metrics]:
        return self.cvae.update(state.cvae, sampler, key)

    def _update_cost_model(
        self, state: TrainState, sampler: Sampler, key: Array
    ) -> tuple[CostModelState, Metrics]:
        start, steps = self.schedule.cost_model
        return self.cost_model.update(state.cost_model, sampler, key, state.step - start, steps)

    def _update_context(
        self, state: TrainState, sampler: Sampler, key: Array
    ) -> tuple[Trainable, Metrics]:
        def relabel(task: Array, steps: Transition) -> Array:
            params = jax.tree.map(lambda x: x[task], state.cost_model.best_params)
            return self.cost_model.label(params, steps)

        return self.context.update(state.context, sampler, key, relabel)

    def _update_policy(
        self, state: TrainState, sampler: Sampler, key: Array
    ) -> tuple[PolicyState, Metrics]:
        row_key, context_key, key = jax.random.split(key, 3)
        rows, merit = sampler.rows(row_key, self.policy.sample_rows)
        batch = PolicyBatch(
            sampler.take(rows),
            self.context.embed_offline(state.context.params, sampler, context_key, 1),
            merit,
        )
        behaviour_kl = functools.partial(jax.vmap(self.cvae.kl), state.cvae.params)
        step = state.step - self.schedule.policy.start
        return self.policy.update(state.policy, batch, key, step, behaviour_kl)


# It runs once, and optimising it would take several seconds.
_blank_state = jax.jit(
    Trainer.blank_state, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)


def _when(due: Array, update: Callable[[], tuple[Any, Metrics]], idle: Any) -> tuple[Any, Metrics]:
    """The update's result if it is due, else `idle` with metrics of zero."""

    @jax.jit  # So that `eval_shape` and `cond` share one trace.
    def run() -> tuple[Any, Metrics]:
        part, metrics = update()
        return part, jax.tree.map(jnp.mean, metrics)

    _, shapes = jax.eval_shape(run)
    return jax.lax.cond(due, run, lambda: (idle, optax.tree.zeros_like(shapes)))
