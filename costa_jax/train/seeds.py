"""Several seeds as one state on the mesh, and each of them alone again on the host."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from costa_jax.datasets.device import Dataset
from costa_jax.train import hosts, mesh
from costa_jax.train.trainer import TrainState


def place_seeds(states: Sequence[TrainState], data: Dataset) -> tuple[TrainState, Dataset]:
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
