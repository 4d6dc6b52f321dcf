"""Operations on pytrees whose leaves share a leading axis."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

PyTree = Any  # Arrays in any nesting of tuples, dictionaries and dataclasses.
_ROWS_AT_ONCE = 256


def where_rows(condition: Array, chosen: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(lambda *leaves: jax.vmap(jnp.where)(condition, *leaves), chosen, other)


def join(first: PyTree, second: PyTree) -> PyTree:
    """Within each row, the first's entries and then the second's."""
    return jax.tree.map(lambda *leaves: jnp.concatenate(leaves, axis=1), first, second)


def map_rows(function: Callable[..., PyTree], *trees: PyTree) -> PyTree:
    """`vmap` in bounded memory. A CPU takes the rows in turn, which lets a `cond` skip work."""
    at_once = None if jax.default_backend() == "cpu" else _ROWS_AT_ONCE
    return jax.lax.map(lambda row: function(*row), trees, batch_size=at_once)


def map_groups(function: Callable[..., PyTree], most: int, *trees: PyTree) -> PyTree:
    """A function of all rows, except that a CPU gives it at most `most` at a time."""
    rows = len(jax.tree.leaves(trees)[0])
    if jax.default_backend() != "cpu" or rows <= most:
        return function(*trees)
    count = -(-rows // most)
    size = -(-rows // count)

    def grouped(x: Array) -> Array:
        return jnp.concatenate([x, x[rows - count * size :][: count * size - rows]]).reshape(
            count, size, *x.shape[1:]
        )

    results = jax.lax.map(lambda group: function(*group), jax.tree.map(grouped, trees))
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:rows], results)


def map_in_groups(function: Callable[[PyTree], PyTree], tree: PyTree, size: int) -> PyTree:
    """`vmap` over `size` rows at a time, which must divide their number.

    Unlike `lax.map`'s batches, a group takes rows from all over, and so from every device.
    """
    groups = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]).swapaxes(0, 1), tree)
    results = jax.lax.map(jax.vmap(function), groups)
    return jax.tree.map(lambda x: jax.lax.collapse(x.swapaxes(0, 1), 0, 2), results)
