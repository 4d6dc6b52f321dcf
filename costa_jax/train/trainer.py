"""One state for every model, and one compiled function that trains them all."""

import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from costa_jax.config.plugins import RULES
from costa_jax.config.schema import Config
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.normalizer import Standardizer
from costa_jax.errors import InputError
from costa_jax.optimize import Metrics
from costa_jax.train import mesh
from costa_jax.train.learners.learner import Learner
from costa_jax.train.prior import Prior
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.train.schedule import Phase, Schedule, Window, grown
from costa_jax.train.stages import Stages, TrainState
from costa_jax.train.step_loop import loop_steps
from costa_jax.trees import PyTree, map_in_groups

MATMUL_PRECISIONS = {"float32": None, "bfloat16": "BF16_BF16_F32"}
# The least work, in rows times hidden weights, that is worth a device. At about 25 FLOPs each, it
# takes an H100 a quarter of a millisecond, which is the assumed overhead of splitting a batch.
_LEAST_SHARE = 10**9


class _Progress(NamedTuple):
    state: TrainState
    metrics: dict[str, Metrics]  # By stage.


class Trainer(struct.PyTreeNode):
    """The train step, as pure functions of a state and the data.

    It is a pytree whose leaves are the numeric settings. Pass it to `jit` as an argument, and
    changing one of them compiles nothing.

    Attributes:
        stages: The stages, which `stages[name]` looks up.
        schedule: The steps in which each stage trains. `schedule.total_steps` is the run's length.
        chunk_steps: The most steps that one call of `train_chunk` takes.
    """

    stages: Stages
    schedule: Schedule
    phases: list[Phase]
    chunk_steps: int
    runs_at_once: int = struct.field(pytree_node=False)
    standardize: bool = struct.field(pytree_node=False)
    precision: str = struct.field(pytree_node=False)
    # In a stack of runs, the values [run] of each leaf of `stages` that differs among them.
    swept: dict[int, np.ndarray] = struct.field(default_factory=dict)

    @classmethod
    def of(
        cls,
        config: Config,
        problem: Problem,
        rows: int,
        more: Iterable[str] = (),
        windows: Mapping[str, Window] | None = None,
    ) -> Self:
        """Build a trainer.

        Args:
            config: The job's settings, which decide the stages.
            problem: The environment's sizes and cost limit.
            rows: The length of the longest dataset.
            more: The names of further stages to train.
            windows: A stored run's schedule by stage, which then decides the stages instead.

        Returns:
            The trainer.
        """
        config = grown(config, rows)
        if windows is None:
            # The method has the stages of the built-in rules, so that any of them can be tried.
            rule = RULES.added.get(config.adapt.rule)
            names = "policy", "calibration", *(rule.needs if rule else ()), *more
            stages = Stages.of(config, problem, names)
            schedule = Schedule.of(stages.by_name, rows)
        else:
            stages, schedule = Stages.of(config, problem, windows), Schedule(dict(windows))
            if untrained := stages.by_name.keys() - windows.keys():
                raise InputError(f"this run did not train the stage {min(untrained)}; start anew")
        return cls(
            stages,
            schedule,
            schedule.phases,
            config.loop.chunk_steps,
            config.loop.seeds_at_once,
            config.standardize,
            config.precision,
        )

    @staticmethod
    def stack(trainers: Sequence["Trainer"]) -> "Trainer":
        """Combine trainers, so that their runs train under one `vmap`.

        Args:
            trainers: One for each run. They must have the same `program`.

        Returns:
            One trainer for their stacked states.
        """
        columns = zip(*(jax.tree.leaves(trainer.stages) for trainer in trainers), strict=True)
        stacked = (np.array(column, np.float32) for column in columns)
        swept = {index: x for index, x in enumerate(stacked) if (x != x[0]).any()}
        return trainers[0].replace(swept=swept)

    @property
    def program(self) -> Hashable:
        """What runs under one `vmap` must share: their shapes, and the counts that they loop on."""
        leaves, structure = jax.tree.flatten(self)
        return structure, tuple(x for x in leaves if isinstance(x, int))

    @property
    def problem(self) -> Problem:
        """The environment's sizes and cost limit."""
        return self.stages["policy"].problem

    @property
    def learner(self) -> Learner:
        """The policy's learner."""
        return self.stages["policy"].learner

    @property
    def most_shares(self) -> int:
        """The most devices among which it pays to split one seed's batches."""
        settings = self.learner.settings
        weights = sum(left * right for left, right in itertools.pairwise(settings.hidden))
        return self.problem.tasks * settings.batch_size * weights // _LEAST_SHARE

    def init(self, data: Dataset, seed: ArrayLike = 0) -> TrainState:
        """Initialise every stage, and fit the observations' scaling.

        Args:
            data: The datasets from `make_trainer`.
            seed: The seed of all random draws. It may be traced.

        Returns:
            The state before the first step.
        """
        return self.stages.init(seed, self.fit_normalizer(data))

    @jax.jit
    def fit_normalizer(self, data: Dataset) -> Standardizer:
        """The mean and variance of `data`'s observations, or the identity if scaling is off."""
        if not self.standardize:
            return Standardizer.identity(self.problem.obs_size)
        valid = jnp.arange(data.steps.cost.shape[1]) < data.size[:, None]
        return Standardizer.fit(data.steps.obs, valid)

    def step(
        self, state: TrainState, data: Dataset, stages: Sequence[str], prior: Prior | None = None
    ) -> tuple[TrainState, dict[str, Metrics]]:
        """Update some stages once, for all tasks. Each reads the state from before the step.

        Args:
            state: The training state.
            data: The datasets from `make_trainer`.
            stages: The names of the stages, such as `("cost_model", "context", "policy")`.
            prior: Unlabelled logs, if there are any.

        Returns:
            The next state, and a dictionary of metrics for each stage.
        """
        sampler = Sampler(data, state.normalizer, prior)
        batches = self.draw(state, sampler, stages, state.step)
        models, metrics = self._update(state, sampler, batches)
        return state.with_models(**models)._replace(step=state.step + 1), metrics

    def draw(
        self, state: TrainState, sampler: Sampler, stages: Sequence[str], step: Array
    ) -> dict[str, PyTree]:
        """The batch that each of `stages` draws from `sampler` at `step`, by `state`'s key."""
        return {stage: self.stages.draw(stage, sampler, state.key, step) for stage in stages}

    def _update(
        self, state: TrainState, sampler: Sampler, drawn: dict[str, PyTree]
    ) -> tuple[dict[str, PyTree], dict[str, Metrics]]:
        """The next states of the stages that have a batch, and their metrics."""
        models, metrics = {}, {}
        with self._matmul_precision():
            for name, batch in drawn.items():
                window = self.schedule.windows[name]
                models[name], metrics[name] = self.stages.update(
                    name, window, state, sampler, batch
                )
        return models, metrics

    def embed_tasks(self, state: TrainState, data: Dataset) -> TrainState:
        """Recompute each task's offline contexts, which adaptation needs. Call it after training.

        Args:
            state: The training state.
            data: The datasets from `make_trainer`.

        Returns:
            The state with fresh `offline_contexts` [task, context, size].
        """
        with self._matmul_precision():
            contexts = self.stages.offline_contexts(state, Sampler(data, state.normalizer))
        return state._replace(offline_contexts=contexts)

    @functools.partial(jax.jit, donate_argnums=1)
    def train_chunk(
        self, state: TrainState, data: Dataset, prior: Prior | None = None
    ) -> tuple[TrainState, dict[str, Metrics]]:
        """Take up to `loop.chunk_steps` steps of the schedule, then `embed_tasks`. It is jitted.

        Args:
            state: One run's state, or a stack of them. It is donated, so do not use it again.
            data: The datasets from `make_trainer`.
            prior: Unlabelled logs, if there are any.

        Returns:
            The next state, and each stage's metrics, averaged over tasks and steps. For a stack,
            they lead with the run axis.
        """
        chunk = self._chunk_of_stack if state.is_stack else self._chunk
        layout = mesh.BY_SEED if state.is_stack else mesh.EVERYWHERE
        last = jnp.minimum(state.step + self.chunk_steps, self.phases[-1].stop)
        state, metrics = chunk(state, data, prior, last)
        # The next call must find the state laid out as this one did, or it would compile again.
        parts = mesh.lay_out(state.without_step(), layout, like=data.size)
        return parts._replace(step=last), metrics

    def _chunk_of_stack(
        self, state: TrainState, data: Dataset, prior: Prior | None, last: Array
    ) -> _Progress:
        # The step count stays outside, or `vmap` would mask every loop and branch on it.
        def chunk(run: tuple[dict[int, Array], TrainState]) -> _Progress:
            swept, own = run
            leaves, structure = jax.tree.flatten(self.stages)
            stages = jax.tree.unflatten(structure, [swept.get(*x) for x in enumerate(leaves)])
            trainer = self.replace(stages=stages)
            return trainer._chunk(own._replace(step=state.step), data, prior, last)

        devices = mesh.of(data.size).shape.get("seed", 1)
        at_once = math.gcd(len(state.key), devices * self.runs_at_once)
        return map_in_groups(chunk, (self.swept, state.without_step()), at_once)

    def _chunk(
        self, state: TrainState, data: Dataset, prior: Prior | None, last: Array
    ) -> _Progress:
        first = state.step
        sampler = Sampler(data, state.normalizer, prior)
        sums: dict[str, Metrics] = {}
        # A loop per phase, so that a step is one graph with no branches between its updates.
        for phase in self.phases:
            stop = jnp.maximum(jnp.minimum(phase.stop, last), state.step)
            with jax.named_scope(" and ".join(phase.stages)):  # Profiles show it.
                state, own = self._phase(state, sampler, phase.stages, stop)
            sums |= {x: optax.tree.add(sums[x], own[x]) if x in sums else own[x] for x in own}
        means = {
            stage: optax.tree.scale(1 / jnp.maximum(window.overlap(first, last), 1), sums[stage])
            for stage, window in self.schedule.windows.items()
            if stage in sums
        }
        return _Progress(self.embed_tasks(state, data), means)

    def _phase(
        self, state: TrainState, sampler: Sampler, stages: Sequence[str], stop: Array
    ) -> _Progress:
        """Step these stages up to `stop`, and sum their metrics."""
        draw = functools.partial(self.draw, state, sampler, stages)

        def update(step: Array, carry: PyTree, drawn: dict[str, PyTree]) -> PyTree:
            now = state.with_models(**carry[0])._replace(step=step)
            models, metrics = self._update(now, sampler, drawn)
            return models, optax.tree.add(carry[1], metrics)

        metrics = jax.eval_shape(lambda: self._update(state, sampler, draw(state.step))[1])
        start = {name: state.models[name] for name in stages}, optax.tree.zeros_like(metrics)
        models, sums = loop_steps(state.step, stop, draw, update, start)
        return _Progress(state.with_models(**models)._replace(step=stop), sums)

    def _matmul_precision(self) -> AbstractContextManager[None]:
        precision = MATMUL_PRECISIONS[self.precision]
        return jax.default_matmul_precision(precision) if precision else nullcontext()
