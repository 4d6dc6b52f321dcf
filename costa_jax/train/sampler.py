"""Batches for all tasks at once, prepared for the networks."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
from jax import Array

from costa_jax import prng
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.normalizer import Standardizer
from costa_jax.datasets.transition import Transition
from costa_jax.train import mesh
from costa_jax.train.prior import Prior
from costa_jax.trees import PyTree


class Sampler(NamedTuple):
    """Every result leads with the task axis."""

    data: Dataset
    normalizer: Standardizer
    prior: Prior | None = None

    def rows(self, key: Array, choose: Callable[[Dataset, Array], PyTree]) -> PyTree:
        """Row indices from `choose(one task's data, key)`."""
        return jax.vmap(choose)(self.data, prng.split(key, len(self.data.size)))

    def take(self, rows: Array) -> Transition:
        return self.normalizer.prepare(self.unscaled(rows))

    def unscaled(self, rows: Array) -> Transition:
        """The transitions, with the last axis of `rows` spread over the data's devices."""
        rows = mesh.lay_out(rows, mesh.by_row(rows.ndim), like=self.data.size)
        return jax.vmap(Dataset.take)(self.data, rows)

    def spent(self, rows: Array) -> Array:
        """The cost that each row's episode had accumulated before that row."""
        return jax.vmap(lambda spent, rows: spent[rows])(self.data.spent, rows)

    def random(self, key: Array, *shape: int) -> Transition:
        return self.take(self.rows(key, lambda task, key: task.random_rows(key, *shape)))

    def unlabelled(self, key: Array, rows: float) -> Transition:
        assert self.prior is not None
        key = prng.fold_in(key, 2**31)  # An index that `rows` uses for no task's key.
        return self.normalizer.prepare(self.prior.draw(key, math.ceil(rows)))

    def exemplars(self, key: Array, episodes: int, rows: int) -> Transition:
        return self.take(self.rows(key, lambda task, key: task.exemplar_rows(key, episodes, rows)))
