"""One state for every model, and one compiled function that trains them all."""

import functools
import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from costa_jax.config.schema import Config
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.normalizer import Normalizer
from costa_jax.datasets.transition import Transition
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics, Trainable
from costa_jax.train import mesh
from costa_jax.train.context import ContextStage
from costa_jax.train.cost_model import CostModelStage, CostModelState
from costa_jax.train.cpq import Cpq
from costa_jax.train.cvae import CvaeStage
from costa_jax.train.in_sample import InSample
from costa_jax.train.policy import PolicyBatch, PolicyLearner, PolicyState
from costa_jax.train.prior import Prior
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.train.schedule import Schedule, make_schedule
from costa_jax.trees import join, map_in_groups

STORED_CONTEXTS = 10
MATMUL_PRECISIONS = {"float32": None, "bfloat16": "BF16_BF16_F32"}
_LEARNERS = {"cpq": Cpq, "in-sample": InSample}


class TrainState(NamedTuple):
    """One seed's state, or several seeds' along a leading axis of everything but `step`."""

    step: Array
    key: Array  # Raw key data. Each step folds its count into it.
    normalizer: Normalizer
    cvae: Trainable
    cost_model: CostModelState
    context: Trainable
    policy: PolicyState
    offline_contexts: Array  # [task, context, size], so that a checkpoint needs no dataset.

    @property
    def is_stack(self) -> bool:
        return self.key.ndim > 1

    @property
    def encoder_params(self) -> Params:
        return _whole_encoder(self.context, self.policy.encoder.params)

    def without_step(self) -> "TrainState":
        return self._replace(step=None)  # type: ignore[arg-type]


def _whole_encoder(context: Trainable, taught_by_critics: Params) -> Params:
    return {"params": context.params["encoder"]["params"] | taught_by_critics}


_Progress = tuple[TrainState, dict[str, Metrics]]  # With each stage's metrics.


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
        return CvaeStage(self.config.cvae, self.problem, self.config.policy.prior_ratio)

    @property
    def cost_model(self) -> CostModelStage:
        return CostModelStage(self.config.cost_model, self.problem)

    @property
    def context(self) -> ContextStage:
        return ContextStage(self.config.context, self.problem)

    @property
    def policy(self) -> PolicyLearner:
        return _LEARNERS[self.config.learner](self.config, self.problem)

    def init(self, data: Dataset, seed: int | None = None) -> TrainState:
        state = _blank_state(self, np.uint32(self.config.seed if seed is None else seed))
        if not self.config.standardize:
            return state
        valid = np.arange(self.rows) < np.asarray(data.size)[:, None]
        return state._replace(normalizer=jax.jit(Normalizer.fit)(data.steps.obs, valid))

    def blank_state(self, seed: ArrayLike = 0) -> TrainState:
        """The state before any data is seen."""
        keys = jax.random.split(jax.random.key(seed), 5)
        contexts = (self.problem.tasks, STORED_CONTEXTS, self.config.context.size)
        context, taught_by_critics = self.context.init(keys[3])
        return TrainState(
            step=jnp.int32(0),
            key=jax.random.key_data(keys[0]),
            normalizer=Normalizer.identity(self.problem.obs_size),
            cvae=self.cvae.init(keys[1]),
            cost_model=self.cost_model.init(keys[2]),
            context=context,
            policy=self.policy.init(keys[4], taught_by_critics),
            offline_contexts=jnp.zeros(contexts),
        )

    @functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
    def train_chunk(
        self, state: TrainState, data: Dataset, prior: Prior | None = None
    ) -> _Progress:
        """Take `loop.chunk_steps` steps, or those that the schedule has left.

        Metrics are means over the tasks and over the steps in which their stage ran. For a stack
        of seeds, they lead with the seed axis.
        """
        chunk, layout = self._chunk, mesh.EVERYWHERE
        if state.is_stack:
            chunk, layout = self._chunk_of_stack, mesh.BY_SEED
        last = jnp.minimum(state.step + self.config.loop.chunk_steps, self.schedule.total_steps)
        precision = MATMUL_PRECISIONS[self.config.precision]
        with jax.default_matmul_precision(precision) if precision else nullcontext():
            state, metrics = chunk(state, data, prior, last)
        # The next call must find the state laid out as this one did, or it would compile again.
        parts = mesh.lay_out(state.without_step(), layout, like=data.size)
        return parts._replace(step=last), metrics

    def _chunk_of_stack(
        self, state: TrainState, data: Dataset, prior: Prior | None, last: Array
    ) -> _Progress:
        # The step count stays outside, or `vmap` would mask every loop and branch on it.
        def chunk(one: TrainState) -> _Progress:
            return self._chunk(one._replace(step=state.step), data, prior, last)

        devices = mesh.of(data.size).shape.get("seed", 1)
        at_once = math.gcd(len(state.key), devices * self.config.loop.seeds_at_once)
        return map_in_groups(chunk, state.without_step(), at_once)

    def _chunk(
        self, state: TrainState, data: Dataset, prior: Prior | None, last: Array
    ) -> _Progress:
        sampler, first = Sampler(data, state.normalizer, prior), state.step
        key = jax.random.wrap_key_data(state.key)
        step_key, context_key = jax.random.split(key)
        sums = {
            stage: optax.tree.zeros_like(
                Trainer.update.eval_shape(self, stage, state, sampler, key)[1]
            )
            for stage in self.schedule.stages
        }
        # A loop per phase, so that a step is one graph with no branches between its updates.
        for phase in self.schedule.phases:
            step = functools.partial(self._step, phase.stages, sampler, step_key)
            steps = jnp.minimum(phase.stop, last) - state.step
            state, sums = jax.lax.fori_loop(0, steps, step, (state, sums))
        means = {
            stage: optax.tree.scale(1 / jnp.maximum(window.overlap(first, last), 1), sums[stage])
            for stage, window in self.schedule._asdict().items()
            if stage in sums
        }
        offline = sampler.random(context_key, STORED_CONTEXTS, self.config.context.transitions)
        contexts = self.context.encoder.apply(state.encoder_params, offline)
        return state._replace(offline_contexts=contexts), means

    def _step(
        self, stages: list[str], sampler: Sampler, key: Array, _: Array, carry: _Progress
    ) -> _Progress:
        """Every update reads the state from before the step, so that none waits for another."""
        (state, sums), parts = carry, {}
        for stage in stages:
            parts[stage], metrics = self.update(stage, state, sampler, key)
            sums = sums | {stage: optax.tree.add(sums[stage], metrics)}
        return state._replace(step=state.step + 1, **parts), sums

    @functools.partial(jax.jit, static_argnums=(0, 1))  # So that all phases share one trace.
    def update(
        self, stage: str, state: TrainState, sampler: Sampler, key: Array
    ) -> tuple[Any, Metrics]:
        """One stage's part of the state after one update, and its metrics."""
        key = jax.random.fold_in(jax.random.fold_in(key, state.step), Schedule._fields.index(stage))
        part, metrics = getattr(self, f"_update_{stage}")(state, sampler, key)
        return part, jax.tree.map(jnp.mean, metrics)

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
        steps = sampler.take(rows)
        if budget := self.policy.budget:
            spent = sampler.spent(rows)
            obs = budget.append(steps.obs, spent)
            steps = steps._replace(
                obs=obs, next_obs=budget.append(steps.next_obs, spent + steps.cost)
            )
        if sampler.prior is not None:
            extra = self.label_prior(state, sampler, row_key)
            steps = join(steps, extra)
            if merit is not None:
                merit = jnp.concatenate([merit, self.policy.prior_merit(extra)], axis=-1)

        def behaviour_kl(obs: Array, action: Array) -> Array:
            without_budget = obs[..., : self.problem.obs_size]
            return jax.vmap(self.cvae.kl)(state.cvae.params, without_budget, action)

        draw = functools.partial(self._draw_context, state.context, sampler, context_key)
        (context, kl), pull_back = jax.vjp(draw, state.policy.encoder.params)
        batch, step = PolicyBatch(steps, context, merit), state.step - self.schedule.policy.start
        policy, metrics, by_context = self.policy.update(
            state.policy, batch, key, step, behaviour_kl
        )
        (grads,) = pull_back((by_context, self.config.context.kl_weight))
        if self.config.context.encoder == "gaussian":
            metrics["context_kl"] = kl
        # An encoder that outlasted the learner would drift from the contexts that the actor knows.
        optimizer = self.context.annealed_optimizer(self.policy.annealing)
        return policy._replace(encoder=policy.encoder.step(grads, optimizer)), metrics

    def label_prior(self, state: TrainState, sampler: Sampler, key: Array) -> Transition:
        """Unlabelled steps [task, batch] that cost where the task's cost model says so."""
        config = self.config.policy
        steps = sampler.unlabelled(key, config.prior_ratio * config.batch_size)
        costly = jax.vmap(self.cost_model.label)(state.cost_model.best_params, steps)
        return steps._replace(cost=costly * steps.cost)

    def _draw_context(
        self, context: Trainable, sampler: Sampler, key: Array, taught_by_critics: Params
    ) -> tuple[Array, Array]:
        """A context [task, 1, size] from fresh transitions, and its mean KL to the prior."""
        config, params = self.config.context, _whole_encoder(context, taught_by_critics)
        steps = sampler.random(key, 1, config.transitions)
        noise_key = jax.random.fold_in(key, self.problem.tasks)  # Past the tasks' own keys.
        noise = jax.random.normal(noise_key, (self.problem.tasks, 1, config.size))
        drawn, kl = self.context.encoder.apply(params, steps, noise, method="draw")
        return drawn, kl.mean()


# It runs once, and optimising it would take several seconds.
_blank_state = jax.jit(
    Trainer.blank_state, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)
