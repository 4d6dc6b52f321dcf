"""All tasks' data as one pytree on the device, and sampling from it inside compiled code."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from costa_jax import prng
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.transition import AnyArray, Transition

_EXEMPLAR_RANK = 0.75
_ALIGNMENT = 64


class EpisodeIndex(NamedTuple):
    """One entry per episode. Padding has length 0."""

    start: AnyArray
    length: AnyArray
    cost: AnyArray  # Several costs are reduced by `Limit.load`, here and in `spent`.
    imitable: AnyArray  # It kept the cost limit or, if few did, is among the cheapest.
    rank: AnyArray  # The share of imitable episodes whose return is no higher.


class Dataset(NamedTuple):
    """Every leaf leads with the task axis. The methods take one task, so call them under `vmap`."""

    steps: Transition  # [task, row], padded to the longest task.
    spent: AnyArray  # [task, row]; the episode's cost before each row.
    size: AnyArray  # [task]
    episodes: EpisodeIndex  # [task, episode]

    def take(self, rows: Array) -> Transition:
        return jax.tree.map(lambda x: x[rows], self.steps)

    def random_rows(self, key: Array, *shape: int) -> Array:
        return prng.randint(key, shape, 0, self.size)

    def episode_rows(
        self, key: Array, weights: Array, count: int, rows: int
    ) -> tuple[Array, Array]:
        """Episodes [count] drawn by `weights`, and rows [count, rows] from within each."""
        episode_key, row_key = prng.split(key)
        chosen = prng.choice(episode_key, len(weights), (count,), p=weights / weights.sum())
        offsets = prng.randint(row_key, (count, rows), 0, self.episodes.length[chosen, None])
        return chosen, self.episodes.start[chosen, None] + offsets

    def exemplar_rows(self, key: Array, episodes: int, rows: int) -> Array:
        """Rows from safe episodes of the highest return, which the published rule embeds."""
        exemplars = self.episodes.imitable & (self.episodes.rank > _EXEMPLAR_RANK)
        return self.episode_rows(key, exemplars, episodes, rows)[1]


def stack_tasks(logs: Iterable[Transition], cost_limit: Limit | float) -> Dataset:
    """Stack the tasks' logs on the device. Columns are freed as it goes, to save memory."""
    tasks = [index_task(steps, Limit.of(cost_limit)) for steps in logs]
    structure = jax.tree.structure(tasks[0])
    columns = list(zip(*map(jax.tree.leaves, tasks), strict=True))
    del tasks
    stacked = [jax.device_put(pad_and_stack(columns.pop(0))) for _ in range(len(columns))]
    return jax.tree.unflatten(structure, stacked)


def pad_and_stack(arrays: Sequence[np.ndarray], rows: int | None = None) -> np.ndarray:
    shape = max(x.shape for x in arrays) if rows is None else (rows, *arrays[0].shape[1:])
    stacked = _aligned_zeros((len(arrays), *shape), arrays[0].dtype)
    for task, array in enumerate(arrays):
        stacked[task, ...][tuple(map(slice, array.shape))] = array
    return stacked


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Zeros that are aligned so that JAX on a CPU takes them without a copy."""
    size = math.prod(shape) * dtype.itemsize
    room = np.zeros(size + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def index_task(steps: Transition, limit: Limit) -> Dataset:
    table = EpisodeTable.of(steps, limit)
    imitable = table.imitable(limit)
    rank = (
        np.searchsorted(np.sort(table.returns[imitable]), table.returns, "right") / imitable.sum()
    )
    episodes = EpisodeIndex(table.starts, table.lengths, limit.load(table.costs), imitable, rank)
    earlier = np.cumsum(steps.cost, axis=0, dtype=np.float64) - steps.cost
    spent = limit.load(earlier - np.repeat(earlier[table.starts], table.lengths, axis=0))
    return Dataset(steps, spent.astype(np.float32), table.lengths.sum(), episodes)


def fingerprint(logs: Sequence[Transition]) -> str:
    """A digest of the transitions themselves, whatever files they came from."""
    digest = hashlib.sha256()
    for steps in logs:
        for column in steps:
            digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()
