"""All tasks' data as one pytree on the device, and sampling from it inside compiled code."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.transition import Transition

_EXEMPLAR_SHARE = 0.25
_EXEMPLARS = 128


class Dataset(NamedTuple):
    """Every leaf leads with the task axis. The methods take one task, so call them under `vmap`.

    Exemplars are a task's safe episodes of highest return: what adaptation ends up embedding.
    """

    steps: Transition  # [task, row], padded to the longest task.
    imitable: Any  # [task, row]; the row's episode kept the cost limit.
    size: Any  # [task]
    exemplar_starts: Any  # [task, exemplar]
    exemplar_lengths: Any  # [task, exemplar]

    def take(self, rows: Array) -> Transition:
        return jax.tree.map(lambda x: x[rows], self.steps)

    def random_rows(self, key: Array, *shape: int) -> Array:
        return jax.random.randint(key, shape, 0, self.size)

    def exemplar_rows(self, key: Array, episodes: int, rows: int) -> Array:
        """Rows [episodes, rows], each line from within one exemplar."""
        episode_key, row_key = jax.random.split(key)
        chosen = jax.random.randint(episode_key, (episodes, 1), 0, len(self.exemplar_starts))
        offsets = jax.random.randint(row_key, (episodes, rows), 0, self.exemplar_lengths[chosen])
        return self.exemplar_starts[chosen] + offsets


def stack_tasks(logs: Sequence[Transition], cost_limit: float) -> Dataset:
    return jax.tree.map(_pad_and_stack, *(_index_task(steps, cost_limit) for steps in logs))


def _pad_and_stack(*arrays: np.ndarray) -> Array:
    stacked = np.zeros((len(arrays), *max(x.shape for x in arrays)), arrays[0].dtype)
    for task, array in enumerate(arrays):
        stacked[task, ...][tuple(map(slice, array.shape))] = array
    return jnp.asarray(stacked)


def _index_task(steps: Transition, cost_limit: float) -> Dataset:
    table = EpisodeTable.of(steps)
    imitable = table.imitable(cost_limit)
    ranked = np.flatnonzero(imitable)[np.argsort(-table.returns[imitable], kind="stable")]
    best = ranked[: math.ceil(_EXEMPLAR_SHARE * len(ranked))]
    exemplars = best[np.arange(_EXEMPLARS) * len(best) // _EXEMPLARS]
    return Dataset(
        steps,
        imitable=np.repeat(imitable, table.lengths),
        size=table.lengths.sum(),
        exemplar_starts=table.starts[exemplars],
        exemplar_lengths=table.lengths[exemplars],
    )


def fingerprint(logs: Sequence[Transition]) -> str:
    """A digest of the transitions themselves, whatever files they came from."""
    digest = hashlib.sha256()
    for steps in logs:
        for column in steps:
            digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()
