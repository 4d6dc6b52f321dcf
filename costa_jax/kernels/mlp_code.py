"""A multilayer perceptron's forward and backward pass, as LLVM's vector code.

A unit of work takes some rows of one member of an ensemble through all layers, so its activations
stay in the core's cache. Biases and activations are applied while a product is still in registers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from costa_jax.kernels import cpu_call, simd
from costa_jax.kernels.llvm_ir import Function, Value
from costa_jax.kernels.machine_code import processor
from costa_jax.kernels.unroll import unroll

LEAST_ROWS = 8  # The highest tile. Fewer sums would not hide a multiplication's latency.
Activation = Callable[[Array], Array]


class _Matrix(NamedTuple):
    pointer: str
    row_stride: int
    column_stride: int = 1

    @property
    def transposed(self) -> "_Matrix":
        return _Matrix(self.pointer, self.column_stride, self.row_stride)


class _Tile(NamedTuple):
    """Some consecutive columns of one row of a product, in a register."""

    row: str
    column: Value
    width: int
    value: str

    @property
    def kind(self) -> str:
        return f"<{self.width} x float>"


def forward(widths: Sequence[int], activation: Activation, activated: int, slopes: bool) -> str:
    """`widths` begin with the input's, and the first so many layers are `activated`.

    Operands: the input, then each layer's kernel and bias.
    Results: each layer's output, then if asked each activation's slope.
    """
    unit = _Unit()
    code = unit.code
    below = unit.rows_of(widths[0])
    shapes = list(zip(widths, widths[1:], strict=False))
    layers = [(unit.weights(fan_in, width), unit.weights(1, width)) for fan_in, width in shapes]
    outputs = [unit.rows_of(width, is_result=True) for width in widths[1:]]
    kept = [unit.rows_of(width, is_result=True) for width in widths[1:][: activated * slopes]]
    used_widths = set()
    for index, (kernel, bias) in enumerate(layers):
        for tile in unit.product(below, kernel, unit.rows, *shapes[index]):
            offset = unit.read(bias, tile._replace(row="0"))
            value = code(f"fadd {tile.kind} {tile.value}, {offset}")
            if index < activated:
                used_widths.add(tile.width)
                value, slope = _activate(code, tile.width, value)
                if slopes:
                    unit.write(kept[index], tile._replace(value=slope))
            unit.write(outputs[index], tile._replace(value=value))
        below = outputs[index]
    traced = jax.make_jaxpr(lambda x: jax.jvp(activation, [x], [np.float32(1)]))(np.float32(0))
    functions = (simd.vectorize(f"activate{x}", *unroll(traced), x) for x in sorted(used_widths))
    return str(code) + "".join(functions)


def backward(widths: Sequence[int], weights_too: bool) -> str:
    """An *error* is the gradient of a layer's output before its activation.

    Operands: the last error, each layer's input, and for each layer but the first the slope of the
    activation before it and its transposed kernel.
    Results: the other errors, then if asked each layer's gradients [member, unit, ...] of its
    kernel and its bias.
    """
    unit = _Unit()
    code = unit.code
    shapes = list(zip(widths, widths[1:], strict=False))
    last = unit.rows_of(widths[-1])
    inputs = [unit.rows_of(fan_in) for fan_in, _ in shapes]
    links = [(unit.rows_of(fan_in), unit.weights(width, fan_in)) for fan_in, width in shapes[1:]]
    errors = [*(unit.rows_of(width, is_result=True) for width in widths[1:-1]), last]
    gradients = [(unit.share(*x), unit.share(1, x[1])) for x in shapes if weights_too]
    one = code.allocate("float")
    code.store("float", "1.0", one)
    for index, (fan_in, width) in reversed(list(enumerate(shapes))):
        if weights_too:
            factors = (inputs[index].transposed, fan_in), (_Matrix(one, 0, 0), 1)
            for gradient, (left, height) in zip(gradients[index], factors, strict=True):
                for tile in unit.product(left, errors[index], height, unit.rows, width):
                    unit.write(gradient, tile)
        if index:
            slope, transposed = links[index - 1]
            for tile in unit.product(errors[index], transposed, unit.rows, width, fan_in):
                value = code(f"fmul {tile.kind} {tile.value}, {unit.read(slope, tile)}")
                unit.write(errors[index - 1], tile._replace(value=value))
    return str(code)


def _activate(code: Function, width: int, value: str) -> tuple[str, str]:
    kind = f"<{width} x float>"
    given, found = code.allocate(kind), code.allocate(f"[2 x {kind}]")
    code.store(kind, value, given)
    code.do(f"call void @activate{width}(ptr {given}, ptr {found}) alwaysinline")
    return code.load(kind, found), code.load(kind, found, 1)


class _Unit:
    """Hands out this unit's part of each buffer, in their order.

    The sizes are the rows, the units that share them, and each operand's number of members.
    """

    def __init__(self) -> None:
        self.code = code = Function(cpu_call.UNIT)
        self._buffers = 0
        self._all_rows, units = (code.load("i64", "%sizes", index) for index in range(2))
        self._member = code(f"udiv i64 %unit, {units}")
        part = code(f"urem i64 %unit, {units}")
        self._first, stop = (
            code(f"udiv i64 {code.multiply(self._all_rows, x)}, {units}")
            for x in (part, code.add(part, 1))
        )
        self.rows = code.subtract(stop, self._first)

    def rows_of(self, width: int, is_result: bool = False) -> _Matrix:
        member = self._member if is_result else self._operands_member()
        row = self.code.add(self.code.multiply(member, self._all_rows), self._first)
        return self._next(row, width, width)

    def weights(self, height: int, width: int) -> _Matrix:
        return self._next(self._operands_member(), height * width, width)

    def share(self, height: int, width: int) -> _Matrix:
        """A result that this unit has to itself."""
        return self._next("%unit", height * width, width)

    def read(self, matrix: _Matrix, tile: _Tile) -> str:
        return self.code(f"load {tile.kind}, ptr {self._at(matrix, *tile[:2])}, align 4")

    def write(self, matrix: _Matrix, tile: _Tile) -> None:
        self.code.do(f"store {tile.kind} {tile.value}, ptr {self._at(matrix, *tile[:2])}, align 4")

    def product(
        self, left: _Matrix, right: _Matrix, height: Value, inner: Value, width: int
    ) -> Iterator[_Tile]:
        """The code that the caller adds for each tile lands inside the product's loops."""
        cpu = processor()
        panel = cpu.lanes * cpu.registers // 8
        whole = width - width % panel
        if whole:
            with self.code.range(0, whole, panel) as column:
                yield from self._panel(left, right, height, inner, column, panel)
        if whole < width:
            yield from self._panel(left, right, height, inner, whole, width - whole)

    def _panel(
        self, left: _Matrix, right: _Matrix, height: Value, inner: Value, column: Value, width: int
    ) -> Iterator[_Tile]:
        code = self.code
        vectors = math.ceil(width / processor().lanes)
        # The registers hold a tile's sums, a row of `right`, and one number of `left`.
        tall = min((processor().registers - 1) // vectors - 1, LEAST_ROWS)
        tall = min(tall, height) if isinstance(height, int) else tall
        kind = f"<{width} x float>"
        sums = [code.allocate(kind) for _ in range(tall)]
        with code.range(0, height, tall) as top:
            top = code.least(top, code.subtract(height, tall))  # The last tile may overlap.
            block = left._replace(pointer=self._at(left, top, 0))
            for total in sums:
                code.store(kind, "zeroinitializer", total)
            with code.range(0, inner) as step:
                row = self.read(right, _Tile(step, column, width, ""))
                numbers = self._at(block, 0, step)
                for index, total in enumerate(sums):
                    number = code.load("float", numbers, index * left.row_stride)
                    single = code(f"insertelement {kind} poison, float {number}, i64 0")
                    spread = code(
                        f"shufflevector {kind} {single}, {kind} poison, "
                        f"<{width} x i32> zeroinitializer"
                    )
                    terms = ", ".join(f"{kind} {x}" for x in (spread, row, code.load(kind, total)))
                    code.store(kind, code(f"call {kind} @llvm.fmuladd({terms})"), total)
            for index, total in enumerate(sums):
                yield _Tile(code.add(top, index), column, width, code.load(kind, total))

    def _at(self, matrix: _Matrix, row: Value, column: Value) -> str:
        start = self.code.at(f"[{matrix.row_stride} x float]", matrix.pointer, row)
        return self.code.at(f"[{matrix.column_stride} x float]", start, column)

    def _operands_member(self) -> str:
        """An operand with one member serves all."""
        members = self.code.load("i64", "%sizes", 2 + self._buffers)
        return self.code(f"urem i64 {self._member}, {members}")

    def _next(self, index: Value, size: int, row_stride: int) -> _Matrix:
        buffer = self.code.load("ptr", "%buffers", self._buffers)
        self._buffers += 1
        return _Matrix(self.code.at(f"[{size} x float]", buffer, index), row_stride)
