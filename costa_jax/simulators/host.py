"""Calling another library's environment from compiled code."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import io_callback
from numpy.typing import ArrayLike

from costa_jax.trees import PyTree


class Host:
    """Runs host callbacks. It holds an exception until `check`, since JAX would garble it."""

    def __init__(self) -> None:
        self._error: Exception | None = None

    def fill(self, function: Callable[..., None], blank: PyTree, *inputs: PyTree) -> PyTree:
        """Arrays like `blank`, which start as zeros and which `function(arrays, *inputs)` fills."""
        shapes = jax.eval_shape(lambda arrays: arrays, blank)

        def call(*inputs: PyTree) -> PyTree:
            arrays = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
            try:
                if self._error is None:
                    function(arrays, *jax.tree.map(np.asarray, inputs))
            except Exception as error:  # `check` raises it.
                self._error = error
            return arrays

        return io_callback(call, shapes, *inputs, ordered=True)

    def check(self) -> None:
        jax.effects_barrier()
        error = self._error
        self._error = None
        if error is not None:
            raise error


def seeds_of(keys: Array) -> Array:
    return jax.vmap(lambda key: jax.random.randint(key, (), 0, jnp.iinfo(jnp.int32).max))(keys)


def from_unit_range(action: ArrayLike, bounds: tuple[ArrayLike, ArrayLike]) -> np.ndarray:
    low, high = np.asarray(bounds, np.float32)
    return np.clip((high + low) / 2 + (high - low) / 2 * np.asarray(action), low, high)
