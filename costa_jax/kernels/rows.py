"""Running a small function of arrays on every row of a batch in one kernel.

Under `vmap`, XLA launches a kernel for every few operations. For a function of thousands of small
operations, that takes far longer than they do.
"""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.jax_defaults import jax_defaults
from costa_jax.kernels import cpu_call, machine_code, ptx, simd
from costa_jax.kernels.llvm_ir import Function
from costa_jax.kernels.primitive import Arrays, Operation, Shapes
from costa_jax.kernels.scalars import Program, Scalars, UnsupportedError
from costa_jax.kernels.unroll import unroll

# A thread fills its lanes from a span of this many vectors' rows, and skips the idle ones.
_VECTORS_A_SPAN = 4


@dataclass(frozen=True)
class RowFunction:
    """A function of one row. Its inputs and outputs are pytrees of float32 arrays."""

    one: Callable[..., Any]
    batched: Callable[..., Any]  # The same for a batch; it serves derivatives and other devices.
    inputs: tuple[Any, ...]  # The shapes of one row's.
    outputs: Any
    identity: bytes  # Whatever else decides its code, which is kept on disk under this.

    def compile(self, platform: str) -> Callable[..., Any]:
        """For "cpu" or "cuda", a function of `active` [row] and the inputs [row, ...].

        Rows that are not active may give anything. It may raise `UnsupportedError`.
        """
        if other := {x.dtype.name for x in _filled((self.inputs, self.outputs))} - {"float32"}:
            raise UnsupportedError(min(other))
        operation = _OnCpu(self) if platform == "cpu" else _OnCuda(self)

        def run(active: Array, *inputs: Any) -> Any:
            results = operation(jnp.asarray(active, bool), *map(jnp.asarray, _filled(inputs)))
            return _refill(self.outputs, results, len(active))

        return run

    def unrolled(self) -> tuple[Program, Scalars]:
        # Kept code must not depend on the settings of the program that first asked for it.
        with jax_defaults(), jax.disable_jit(False):
            return unroll(jax.make_jaxpr(self.one)(*self.inputs))


def _filled(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if leaf.size]


def _refill(shapes: Any, filled: Arrays, rows: int) -> Any:
    rest = iter(filled)
    return jax.tree.map(lambda x: next(rest) if x.size else jnp.zeros((rows, *x.shape)), shapes)


class _OnRows(Operation):
    def __init__(self, function: RowFunction) -> None:
        self.function = function

    def __repr__(self) -> str:
        return f"rows on {self.platform}"

    def plain(self, *operands: Array) -> Arrays:
        inputs = _refill(self.function.inputs, operands[1:], len(operands[0]))
        return _filled(self.function.batched(*inputs))

    def shapes(self, *operands: Any) -> Shapes:
        return [(operands[0].shape[0], *x.shape) for x in _filled(self.function.outputs)]


class _OnCuda(_OnRows):
    platform = "cuda"

    def __init__(self, function: RowFunction) -> None:
        super().__init__(function)
        self._code = ptx.assemble(*function.unrolled())

    def launch(self, *operands: Array) -> Arrays:
        shapes = self.shapes(*operands)
        *ends, width = np.cumsum([math.prod(shape[1:]) for shape in shapes]).tolist()
        table = jnp.hstack([jax.lax.collapse(x[..., None], 1) for x in operands[1:]])
        columns = jnp.split(ptx.launch(self._code, table, width), ends, 1)
        return list(map(jnp.reshape, columns, shapes))


class _OnCpu(_OnRows):
    def __init__(self, function: RowFunction) -> None:
        super().__init__(function)
        self._lanes = machine_code.processor().lanes
        shapes = repr((function.inputs, function.outputs)).encode()
        self._name = cpu_call.register(function.identity + shapes, self._write)

    def launch(self, *operands: Array) -> Arrays:
        rows = len(operands[0])
        vectors = max(math.ceil(rows / self._lanes), 1)
        units = min(vectors, max(os.cpu_count() or 1, vectors // _VECTORS_A_SPAN))
        span = self._lanes * math.ceil(vectors / units)
        shapes = self.shapes(*operands)
        return cpu_call.call(self._name, shapes, operands, math.ceil(rows / span), rows, span)

    def _write(self) -> str:
        function = self.function
        inputs = [x.size for x in _filled(function.inputs)]
        outputs = [x.size for x in _filled(function.outputs)]
        step = simd.vectorize("lanes", *function.unrolled(), self._lanes)
        return step + _unit(inputs, outputs, self._lanes)


def _unit(input_sizes: list[int], output_sizes: list[int], lanes: int) -> str:
    """Run `@lanes` on the active rows of one span. The other rows' outputs are zeros."""
    code = Function(cpu_call.UNIT)
    count = 1 + len(input_sizes) + len(output_sizes)
    active, *buffers = (code.load("ptr", "%buffers", index) for index in range(count))
    inputs = dict(zip(buffers, input_sizes, strict=False))
    outputs = dict(zip(buffers[len(inputs) :], output_sizes, strict=True))
    packed_inputs = code.allocate(f"[{sum(input_sizes) * lanes} x float]")
    packed_outputs = code.allocate(f"[{sum(output_sizes) * lanes} x float]")
    chosen = code.allocate(f"[{lanes} x i64]")
    filled = code.allocate("i64")

    def copy(arrays: dict[str, int], packed: str, lane: str, row: str, inwards: bool) -> None:
        """Between arrays [row, column] and the packed numbers [column, lane]."""
        first = code.at("float", packed, lane)
        for array, size in arrays.items():
            own = code.at(f"[{size} x float]", array, row)
            with code.range(0, size) as column:
                ends = code.at("float", own, column), code.at(f"[{lanes} x float]", first, column)
                source, target = ends if inwards else ends[::-1]
                code.store("float", code.load("float", source), target)
            first = code.at(f"[{lanes} x float]", first, size)

    rows, span = (code.load("i64", "%sizes", index) for index in range(2))
    start = code.multiply("%unit", span)
    stop = code.least(code.add(start, span), rows)
    code.store("i64", 0, filled)
    with code.range(start, stop) as row:
        for array, size in outputs.items():
            own = code.at(f"[{size} x float]", array, row)
            code.do(f"call void @llvm.memset(ptr {own}, i8 0, i64 {4 * size}, i1 false)")
        before = code.load("i64", filled)
        code.store("i64", row, chosen, before)
        used = code.add(before, code(f"zext i8 {code.load('i8', active, row)} to i64"))
        code.store("i64", used, filled)
        is_last = code(f"icmp eq i64 {code.add(row, 1)}, {stop}")
        enough = code(f"select i1 {is_last}, i64 1, i64 {lanes}")
        with code.when(code(f"icmp sge i64 {used}, {enough}")):
            with code.range(0, lanes) as lane:  # Spare lanes repeat a row, so they add no work.
                source = code.load("i64", chosen, code.least(lane, code.subtract(used, 1)))
                copy(inputs, packed_inputs, lane, source, inwards=True)
            code.do(f"call void @lanes(ptr {packed_inputs}, ptr {packed_outputs})")
            with code.range(0, used) as lane:
                copy(outputs, packed_outputs, lane, code.load("i64", chosen, lane), inwards=False)
            code.store("i64", 0, filled)
    return str(code)
