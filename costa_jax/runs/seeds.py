"""Stacking several runs' states on the device mesh, and unstacking them on the host."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter

import jax
import numpy as np

from costa_jax.datasets.device import Dataset
from costa_jax.runs import hosts
from costa_jax.runs.folder import Folder
from costa_jax.runs.loop import Chunk
from costa_jax.train import mesh
from costa_jax.train.prior import Prior
from costa_jax.train.stages import Stages, TrainState
from costa_jax.train.trainer import Trainer
from costa_jax.trees import PyTree

# It runs once per seed, so it is not worth the seconds that optimising it would take.
_init = jax.jit(Stages.init, compiler_options={"xla_backend_optimization_level": 0})


def first_state(trainer: Trainer, data: Dataset, seed: int) -> TrainState:
    """`Trainer.init`, quick to compile."""
    return _init(trainer.stages, np.uint32(seed), jax.device_get(trainer.fit_normalizer(data)))


def advance_together(
    trainer: Trainer, states: Mapping[Folder, TrainState], data: Dataset, prior: Prior | None
) -> Callable[[], Chunk]:
    """A function that takes runs which are at the same step through a chunk, as one stack."""
    step = int(next(iter(states.values())).step)
    placed, inputs = place_seeds(trainer, list(states.values()), (data, prior))

    def advance() -> Chunk:
        nonlocal placed, step
        placed, metrics = trainer.train_chunk(placed, *inputs)
        seeds, metrics_by_seed = fetch_seeds(placed, metrics)
        stages = trainer.schedule.stages_between(step, int(seeds[0].step))
        step = int(seeds[0].step)
        rows = [
            {f"{stage}/{name}": float(x) for stage in stages for name, x in metrics[stage].items()}
            for metrics in metrics_by_seed
        ]
        note = ", ".join(stages).replace("_", " ")
        by_folder = dict(zip(states, seeds, strict=True))
        return Chunk(step, by_folder, dict(zip(states, rows, strict=True)), note)

    return advance


def place_seeds(
    trainer: Trainer, states: Sequence[TrainState], data: PyTree
) -> tuple[TrainState, PyTree]:
    """The arguments of `train_chunk` for states that are all at the same step."""
    is_dealt = any(map(mesh.is_dealt, jax.tree.leaves(data)))
    devices = mesh.make_mesh(len(states), trainer.most_shares, is_dealt)
    (first, *others) = jax.device_get(states)
    if not others:
        return mesh.place((first, data), devices)
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), first, *others)
    step, data = mesh.place((first.step, data), devices)
    return mesh.place(stack, devices, mesh.BY_SEED)._replace(step=step), data


def fetch_seeds(state: TrainState, metrics: PyTree) -> tuple[list[TrainState], list[PyTree]]:
    """Each seed's own state and metrics, from what `train_chunk` returned."""
    state, metrics = hosts.fetch((state, metrics))
    if not state.is_stack:
        return [state], [metrics]
    seeds = len(state.key)

    def unstack(tree: PyTree) -> list[PyTree]:
        return [jax.tree.map(itemgetter((seed, ...)), tree) for seed in range(seeds)]

    return unstack(state._replace(step=np.full(seeds, state.step))), unstack(metrics)
