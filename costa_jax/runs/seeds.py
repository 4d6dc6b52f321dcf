"""Several seeds as one state on the mesh, and each of them alone again on the host."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from costa_jax.datasets.device import Dataset
from costa_jax.runs import hosts
from costa_jax.runs.loop import Chunk, train_to_end
from costa_jax.runs.run_folder import RunFolder
from costa_jax.train import mesh
from costa_jax.train.prior import Prior
from costa_jax.train.trainer import Trainer, TrainState

States = Mapping[RunFolder, TrainState]


def train_together(
    trainer: Trainer, states: States, data: Dataset, prior: Prior | None = None
) -> States:
    """Finish runs that are at the same step, as one stack of seeds."""
    schedule, config = trainer.schedule, trainer.config.loop
    step = int(next(iter(states.values())).step)
    if step == schedule.total_steps:
        return states
    placed, inputs = place_seeds(list(states.values()), (data, prior))

    def advance() -> Chunk:
        nonlocal placed, step
        placed, metrics = trainer.train_chunk(placed, *inputs)
        seeds, metrics_by_seed = fetch_seeds(placed, metrics)
        previous, step = step, int(seeds[0].step)
        stages = schedule.stages_between(previous, step)
        rows = [
            {f"{stage}/{name}": float(x) for stage in stages for name, x in metrics[stage].items()}
            for metrics in metrics_by_seed
        ]
        note = ", ".join(stages).replace("_", " ")
        by_folder = dict(zip(states, seeds, strict=True))
        return Chunk(step, by_folder, dict(zip(states, rows, strict=True)), note)

    total, stall_seconds = schedule.total_steps, config.stall_seconds
    return train_to_end(advance, states, step, total, config, stall_seconds=stall_seconds).states


def place_seeds(states: Sequence[TrainState], data: Any) -> tuple[TrainState, Any]:
    """The arguments of `train_chunk` for states that are all at the same step."""
    devices, (first, *others) = mesh.make_mesh(len(states)), jax.device_get(states)
    if not others:
        return mesh.place((first, data), devices)
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), first, *others)
    step, data = mesh.place((first.step, data), devices)
    return mesh.place(stack, devices, mesh.BY_SEED)._replace(step=step), data


def fetch_seeds(state: TrainState, metrics: Any) -> tuple[list[TrainState], list[Any]]:
    """Each seed's own state and metrics, from what `train_chunk` returned."""
    state, metrics = hosts.fetch((state, metrics))
    if not state.is_stack:
        return [state], [metrics]
    seeds = len(state.key)

    def unstack(tree: Any) -> list[Any]:
        return [jax.tree.map(itemgetter((seed, ...)), tree) for seed in range(seeds)]

    return unstack(state._replace(step=np.full(seeds, state.step))), unstack(metrics)
