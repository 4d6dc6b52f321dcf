"""A run's stages by name, and the state that they train together."""

import functools
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from costa_jax import prng
from costa_jax.config.plugins import STAGES
from costa_jax.config.schema import Config
from costa_jax.datasets.normalizer import Standardizer
from costa_jax.errors import InputError
from costa_jax.nets.mlp import Params
from costa_jax.optimize import Metrics
from costa_jax.train.context import whole_encoder
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.train.schedule import Window, in_order
from costa_jax.train.stage import Inputs, Trained
from costa_jax.trees import PyTree

STORED_CONTEXTS = 10


class TrainState(NamedTuple):
    """One run's state, or several runs' along a leading axis of everything but `step`."""

    step: Array
    key: Array  # Raw key data. Each step folds its count into it.
    normalizer: Standardizer
    models: dict[str, PyTree]  # Each stage's state, by its name.
    offline_contexts: Array  # [task, context, size], so that a checkpoint needs no dataset.

    @property
    def is_stack(self) -> bool:
        return self.key.ndim > 1

    @property
    def encoder_params(self) -> Params:
        return whole_encoder(self.models["context"], self.models["policy"].encoder.params)

    def with_models(self, **models: PyTree) -> Self:
        return self._replace(models=self.models | models)

    def without_step(self) -> "TrainState":
        return self._replace(step=None)  # type: ignore[arg-type]


class Stages(struct.PyTreeNode):
    by_name: dict[str, Any]

    @classmethod
    def of(cls, config: Config, problem: Problem, names: Iterable[str]) -> Self:
        """These stages and all that they need, but for any that have nothing to learn."""
        found: dict[str, Any] = {}

        def add(name: str, readers: tuple[str, ...]) -> None:
            if name in readers:
                raise InputError(f"stages need each other: {' needs '.join([*readers, name])}")
            if name not in found and (stage := STAGES.get(name).of(config, problem)) is not None:
                for need in stage.needs:
                    add(need, (*readers, name))
                found[name] = stage

        for name in names:
            add(name, ())
        return cls(found)

    def __getitem__(self, name: str) -> Any:
        if name not in self.by_name:
            known = ", ".join(in_order(self.by_name))
            raise InputError(f"this run's stages are {known}, not {name!r}")
        return self.by_name[name]

    def init(self, seed: ArrayLike = 0, normalizer: Standardizer | None = None) -> TrainState:
        key = jax.random.key(seed)
        problem = self["policy"].problem
        models = {
            name: stage.init(prng.fold_in(key, 1 + _stream(name)))
            for name, stage in self.by_name.items()
        }
        kinds = (jax.typeof(x).dtype for x in jax.tree.leaves(models))
        if any(jnp.issubdtype(kind, jax.dtypes.prng_key) for kind in kinds):
            raise InputError("a checkpoint cannot hold a typed key; keep its key_data in the state")
        contexts = problem.tasks, STORED_CONTEXTS, self["context"].config.size
        return TrainState(
            step=jnp.int32(0),
            key=jax.random.key_data(prng.fold_in(key, 0)),
            normalizer=normalizer or Standardizer.identity(problem.obs_size),
            models=models,
            offline_contexts=jnp.zeros(contexts),
        )

    @functools.partial(jax.jit, static_argnums=1)  # So that all phases share one trace.
    def draw(self, name: str, sampler: Sampler, key_data: Array, step: Array) -> PyTree:
        """One stage's batch for a step."""
        key = prng.fold_in(prng.fold_in(_keys(key_data)[0], step), _stream(name))
        return self[name].draw(sampler, key)

    @functools.partial(jax.jit, static_argnums=1)
    def update(
        self, name: str, window: Window, state: TrainState, sampler: Sampler, batch: PyTree
    ) -> tuple[PyTree, Metrics]:
        """One stage's next state, and the means of its metrics."""
        stage = self[name]
        others = {x: Trained(self[x], state.models[x]) for x in stage.needs if x in self.by_name}
        inputs = Inputs(others, state.step - window.start, window.steps, sampler)
        model, metrics = stage.update(state.models[name], batch, inputs)
        return model, jax.tree.map(jnp.mean, metrics)

    def offline_contexts(self, state: TrainState, sampler: Sampler) -> Array:
        """Contexts [task, context, size] of random transitions."""
        context = self["context"]
        steps = sampler.random(_keys(state.key)[1], STORED_CONTEXTS, context.config.transitions)
        return context.encoder.apply(state.encoder_params, steps)


def _stream(name: str) -> int:
    """Each stage has random numbers of its own, so adding one changes no other."""
    built_in = list(STAGES.built_in)
    return built_in.index(name) if name in built_in else zlib.crc32(name.encode()) >> 2


def _keys(key_data: Array) -> Array:
    """The key of the training steps, and the key of the offline contexts."""
    return prng.split(jax.random.wrap_key_data(key_data))
