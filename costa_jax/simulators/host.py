"""Calling another library's environment from compiled code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import io_callback
from numpy.typing import ArrayLike

from costa_jax.errors import InputError, first_line
from costa_jax.trees import PyTree

INSTANCES = 8  # The most copies of such an environment that run side by side.


class Host:
    """Runs host callbacks. It holds an exception until `check`, since JAX would garble it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._error: InputError | None = None

    @contextmanager
    def blaming(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # The environment is the user's, and may raise anything.
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f"environment {self._name} failed ({cause}){advice}") from error

    def fill(self, function: Callable[..., None], blank: PyTree, *inputs: PyTree) -> PyTree:
        """Arrays like `blank`, which start as zeros and which `function(arrays, *inputs)` fills."""
        shapes = jax.eval_shape(lambda arrays: arrays, blank)

        def call(*inputs: PyTree) -> PyTree:
            arrays = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
            try:
                with self.blaming():
                    if self._error is None:
                        function(arrays, *jax.tree.map(np.asarray, inputs))
            except InputError as error:
                self._error = error
            return arrays

        return io_callback(call, shapes, *inputs, ordered=True)

    def require_finite(self, *values: ArrayLike) -> None:
        if not all(np.isfinite(value).all() for value in values):
            raise InputError(f"environment {self._name} gave a number that is not finite")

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
