"""JAX's primitives on NumPy arrays of scalars. Moving numbers about leaves no instruction."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from costa_jax.kernels.functions import FUNCTIONS, convert, integer_power
from costa_jax.kernels.scalars import FOLDS, Program, Scalar, UnsupportedError

Grid = np.ndarray  # Of scalars.
Rule = Callable[..., Any]  # From a primitive's operands and parameters to its results.


def each(function: Callable[..., Scalar], *grids: ArrayLike) -> Grid:
    return np.asarray(np.frompyfunc(function, len(grids), 1)(*grids), object)


def constants(program: Program, values: ArrayLike, dtype: np.dtype) -> Grid:
    return each(lambda value: program.constant(value, dtype), np.asarray(values))


def values_of(grid: Grid, dtype: Any = int) -> np.ndarray:
    if not all(x.is_constant for x in grid.flat):
        raise UnsupportedError("an index that varies")
    return np.array([x.value for x in grid.flat], dtype).reshape(grid.shape)


def _instruction(op: str) -> np.ufunc:
    return np.frompyfunc(lambda x, y: x.apply(op, y), 2, 1)


def _reduce(op: str, x: Grid, axes: Sequence[int], **_: Any) -> Any:
    return functools.reduce(_instruction(op).reduce, sorted(axes, reverse=True), x)


def _broadcast(x: Grid, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any) -> Any:
    new = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new), shape)


def _slice(x: Grid, start_indices: Any, limit_indices: Any, strides: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _window(shape: Sequence[int], starts: Sequence[Grid], sizes: Sequence[int]) -> Any:
    first = np.clip(list(map(values_of, starts)), 0, np.subtract(shape, sizes))
    return tuple(map(slice, first, first + sizes))


def _update_slice(x: Grid, update: Grid, *starts: Grid) -> Grid:
    updated = x.copy()
    updated[_window(x.shape, starts, update.shape)] = update
    return updated


def _pad(x: Grid, filler: Grid, padding_config: Any) -> Grid:
    for axis, (low, high, between) in enumerate(padding_config):
        size = x.shape[axis]
        places = np.arange(-low, max(size * (between + 1) - between, 0) + high)
        sources, offsets = np.divmod(places, between + 1)
        sources[(offsets > 0) | (sources < 0) | (sources >= size)] = size
        x = np.insert(x, size, filler, axis).take(sources, axis)
    return x


def _dot(x: Grid, y: Grid, dimension_numbers: Any, **_: Any) -> Any:
    dtype = jnp.promote_types(x.flat[0].dtype, y.flat[0].dtype)  # JAX lets the two differ.
    x, y = (each(lambda number: convert(number, dtype), grid) for grid in (x, y))
    summed, batches = dimension_numbers
    matrices = []
    free_shapes = []
    for grid, inner, batch in zip((x, y), summed, batches, strict=True):
        free = [axis for axis in range(grid.ndim) if axis not in (*inner, *batch)]
        shapes = [[grid.shape[axis] for axis in axes] for axes in (batch, free, inner)]
        matrices.append(grid.transpose(*batch, *free, *inner).reshape(*map(math.prod, shapes)))
        free_shapes += shapes[1]
    return (matrices[0] @ matrices[1].mT).reshape([*shapes[0], *free_shapes])


def _places(shape: Sequence[int], indices: Grid, sizes: Any, numbers: Any, mode: Any) -> np.ndarray:
    """The flat places that a gather reads or a scatter writes, with -1 for those it drops."""
    window_axes, collapsed, start_axes, batched, index_batched = numbers[:5]
    given = values_of(indices)
    batch = given.shape[:-1]
    starts = np.zeros((*batch, len(shape)), int)
    starts[..., list(start_axes)] = given
    for axis, index_axis in zip(batched, index_batched, strict=True):
        starts[..., axis] = np.indices(batch)[index_axis]
    clipped = np.clip(starts, 0, np.subtract(shape, sizes))
    offsets = np.arange(math.prod(shape)).reshape(shape)[*map(slice, sizes)]
    corners = np.ravel_multi_index(tuple(np.moveaxis(clipped, -1, 0)), shape)
    places = np.asarray(np.add.outer(corners, offsets.squeeze((*collapsed, *batched))))
    if mode == lax.GatherScatterMode.FILL_OR_DROP:
        places[(clipped != starts).any(axis=-1)] = -1
    return np.moveaxis(places, range(len(batch), places.ndim), window_axes)


def _gather(x: Grid, indices: Grid, dimension_numbers: Any, slice_sizes: Any, **more: Any) -> Any:
    places = _places(x.shape, indices, slice_sizes, dimension_numbers, more["mode"])
    return np.append(x, x.flat[0].like(more["fill_value"] or 0))[places]


def _scatter(combine: Rule, x: Grid, indices: Grid, updates: Grid, **params: Any) -> Grid:
    if not updates.size:
        return x
    numbers = params["dimension_numbers"]
    window = (updates.shape[axis] for axis in numbers.update_window_dims)
    single = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    sizes = [1 if axis in single else next(window) for axis in range(x.ndim)]
    places = _places(x.shape, indices, sizes, numbers, params["mode"])
    flat = x.flatten()
    for place, update in zip(places.flat, updates.flat, strict=True):
        if place >= 0:
            flat[place] = combine(flat[place], update)
    return flat.reshape(x.shape)


def _cumulate(x: Grid, axis: int, reverse: bool) -> Grid:
    return np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)


def _elementwise(function: Callable[..., Scalar]) -> Rule:
    return lambda *grids, **_: each(function, *grids)


def _applied(op: str, x: Scalar, *others: Scalar) -> Scalar:
    return x.apply(op, *others)


RULES: dict[str, Rule] = {
    **{op: _elementwise(functools.partial(_applied, op)) for op in FOLDS},
    **{name: _elementwise(function) for name, function in FUNCTIONS.items()},
    **{f"reduce_{op}": functools.partial(_reduce, op) for op in ("min", "max", "and", "or")},
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *grids, dimension: np.concatenate(grids, dimension),
    "convert_element_type": lambda x, new_dtype, **_: each(lambda x: convert(x, new_dtype), x),
    "copy": lambda x: x,
    "cumsum": _cumulate,
    "dot_general": _dot,
    "dynamic_slice": lambda x, *starts, slice_sizes: x[_window(x.shape, starts, slice_sizes)],
    "dynamic_update_slice": _update_slice,
    "gather": _gather,
    "integer_pow": lambda x, y: each(lambda x: integer_power(x, y), x),
    "pad": _pad,
    "reduce_prod": functools.partial(_reduce, "mul"),
    "reduce_sum": functools.partial(_reduce, "add"),
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(
        dimensions or range(x.ndim)
    ).reshape(new_sizes),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "scatter": functools.partial(_scatter, lambda _, update: update),
    "scatter-add": functools.partial(_scatter, operator.add),
    "scatter-mul": functools.partial(_scatter, operator.mul),
    "slice": _slice,
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "stack": lambda *grids, axis: np.stack(grids, axis),
    "stop_gradient": lambda x: x,
    "tile": lambda x, reps: np.tile(x, reps),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}
