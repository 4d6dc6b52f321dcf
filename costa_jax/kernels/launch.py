"""Running a function on every row of a batch in one kernel.

Under `vmap`, XLA launches a kernel for every few operations, and a loop asks the host whether to go
on. For a function of thousands of small operations, that takes far longer than they do.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.kernels import ptx
from costa_jax.kernels.unroll import unroll

TARGET = "__gpu$xla.gpu.ptx"  # XLA's call for PTX; its attributes are in its kernel_call.cc.
_WARP = 32
# A warp's threads wait for one another's branches, so a small batch is spread over many warps.
_ENOUGH_WARPS = 256


class Kernel(NamedTuple):
    code: str
    outputs: Any  # A pytree of one row's shapes.

    @classmethod
    def of(cls, function: Callable[..., Any], *row: Any) -> Self:
        """For inputs like these, which are one row's. It may raise `UnsupportedError`."""
        jaxpr, outputs = jax.make_jaxpr(function, return_shape=True)(*row)
        return cls(ptx.assemble(*unroll(jaxpr)), outputs)

    def __call__(self, *inputs: Any) -> Any:
        """As `vmap` of its function. It runs on CUDA alone, and has no derivative."""
        leaves = jax.tree.leaves(inputs)
        rows = len(leaves[0])
        shapes, structure = jax.tree.flatten(self.outputs)
        ends = np.cumsum([x.size for x in shapes]).tolist()

        @jax.custom_batching.custom_vmap
        def run(table: Array) -> Array:
            return _launch(self.code, table, ends[-1])

        @run.def_vmap
        def run_all(size: int, _: Any, tables: Array) -> tuple[Array, bool]:
            return run(jax.lax.collapse(tables, 0, 2)).reshape(size, -1, ends[-1]), True

        columns = jnp.split(run(jnp.hstack([x.reshape(rows, -1) for x in leaves])), ends[:-1], 1)
        results = (x.reshape(rows, *like.shape) for x, like in zip(columns, shapes, strict=True))
        return jax.tree.unflatten(structure, results)

    def or_else(self, batched: Callable[..., Any]) -> Callable[..., Any]:
        """With `batched`, which computes the same, on other devices and for derivatives."""

        @jax.custom_jvp
        def run(*inputs: Any) -> Any:
            return jax.lax.platform_dependent(*inputs, cuda=self.__call__, default=batched)

        run.defjvp(functools.partial(jax.jvp, batched))
        return run


def _launch(code: str, table: Array, width: int) -> Array:
    rows = len(table)
    threads = min(math.ceil(rows / _ENOUGH_WARPS), _WARP)
    blocks = math.ceil(rows / threads)
    padded = jnp.pad(table, ((0, blocks * threads - rows), (0, 0)), mode="edge")
    sizes = {"grid_x": blocks, "block_x": threads, "shared_mem_bytes": 0}
    sizes |= dict.fromkeys(("grid_y", "grid_z", "block_y", "block_z"), 1)
    call = jax.ffi.ffi_call(TARGET, jax.ShapeDtypeStruct((len(padded), width), jnp.float32))
    attributes = {name: np.int32(size) for name, size in sizes.items()}
    return call(padded, name=ptx.NAME, kernel_type="ptx", kernel_data=code, **attributes)[:rows]
