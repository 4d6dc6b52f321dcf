"""Calling our machine code from a compiled program, on XLA's threads and with no Python between.

A kernel defines `@unit(ptr %buffers, ptr %sizes, i64 %unit)`, which does one of several independent
units of work. `buffers` points to the data of each operand and then of each result.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np
from jax import Array

from costa_jax.kernels import machine_code

UNIT = "internal void @unit(ptr noalias %buffers, ptr noalias %sizes, i64 %unit)"
_HANDLER = Path(__file__).with_name("handler.ll")
_REGISTERED: set[str] = set()
_LOCK = threading.Lock()


def takes(*arrays: Array) -> bool:
    """Whether these are on one CPU device. XLA cannot split a kernel among several."""
    return machine_code.runs_here() and all(jax.typeof(x).sharding.mesh.size <= 1 for x in arrays)


def register(identity: bytes, write: Callable[[], str]) -> str:
    """Load a kernel, and return its name for `call`. It may raise `UnsupportedError`.

    `identity` must tell its code from any other's. `write` is called only if that is not on disk.
    """
    name = f"costa_{machine_code.fingerprint(identity)}"
    with _LOCK:
        if name not in _REGISTERED:
            address = machine_code.load(name, lambda: write() + _HANDLER.read_text(), "handler")
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.c_void_p(address)))
            _REGISTERED.add(name)
    return name


def call(
    name: str,
    shapes: Sequence[tuple[int, ...]],
    operands: Sequence[Array],
    units: int,
    *sizes: int,
    dtype: str = "float32",
    in_place_of: Sequence[int] = (),
) -> Sequence[Array]:
    """Results of these shapes. The first ones may take the memory of operands, by their indices."""
    results = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    aliases = {operand: result for result, operand in enumerate(in_place_of)}
    kernel = jax.ffi.ffi_call(name, results, input_output_aliases=aliases)
    return kernel(*operands, sizes=np.array([units, *sizes], np.int64))
