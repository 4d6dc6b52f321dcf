"""A multilayer perceptron's forward and backward pass, as LLVM's vector code.

A unit of work takes some rows of one member of an ensemble through all layers. Its activations stay
on its thread's stack, and so in that core's cache. The backward pass is handed only each layer's
*sums*, which are its outputs before their activation. An *error* is the gradient of those.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from costa_jax.kernels import cpu_call, simd
from costa_jax.kernels.llvm_ir import Function, Value
from costa_jax.kernels.machine_code import processor
from costa_jax.kernels.unroll import unroll

ACTIVATIONS: dict[str, Callable[..., jax.Array]] = {
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}
LEAST_ROWS = 8  # The highest tile. Fewer sums would not hide a multiplication's latency.
MOST_ROWS = 256  # Of a unit.


class Layers(NamedTuple):
    parts: tuple[int, ...]  # The widths of the inputs, which lie side by side.
    widths: tuple[int, ...]
    activation: str
    activated: int  # So many of the first layers.

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Those of the kernels."""
        return list(itertools.pairwise([sum(self.parts), *self.widths]))


class _Matrix(NamedTuple):
    pointer: str
    row_stride: int
    column_stride: int = 1

    @property
    def transposed(self) -> "_Matrix":
        return _Matrix(self.pointer, self.column_stride, self.row_stride)


class _Tile(NamedTuple):
    """Some consecutive columns of one row, which fit in a few registers."""

    row: Value
    column: Value
    width: int

    @property
    def kind(self) -> str:
        return f"<{self.width} x float>"


def forward(layers: Layers, keeps_sums: bool) -> str:
    """Operands: the inputs, then each layer's kernel and bias.

    Results: the output, then if asked each activated layer's sums.
    """
    unit = _Unit(layers.activation)
    below = unit.joined(layers.parts)
    weights = [(unit.weights(*shape), unit.weights(1, shape[1])) for shape in layers.shapes]
    outputs = [*map(unit.scratch, layers.widths[:-1]), unit.result(layers.widths[-1])]
    sums = [unit.result(width) for width in layers.widths[: layers.activated * keeps_sums]]
    for index, (kernel, bias) in enumerate(weights):
        fan_in, width = layers.shapes[index]
        tiles = unit.product(below, kernel, unit.rows, fan_in, width)
        for tile, value in unit.dots(below, kernel, fan_in) if width == 1 else tiles:
            value = unit.code(f"fadd {tile.kind} {value}, {unit.read(bias, tile._replace(row=0))}")
            if index < len(sums):
                unit.write(sums[index], tile, value)
            if index < layers.activated:
                value, _ = unit.activate(tile, value)
            unit.write(outputs[index], tile, value)
        below = outputs[index]
    return str(unit)


def backward(layers: Layers, of_inputs: bool, of_weights: bool) -> str:
    """Operands: the inputs, the output's gradient, the sums, and the later kernels, transposed.

    Results: `of_inputs`, the first layer's error. `of_weights`, the gradient [member, unit, ...] of
    each layer's kernel and bias.
    """
    unit = _Unit(layers.activation)
    shapes = layers.shapes
    inputs = [unit.joined(layers.parts), *map(unit.scratch, layers.widths[:-1])]
    above = unit.operand(layers.widths[-1])
    sums = [unit.operand(width) for width in layers.widths[: layers.activated]]
    transposed = [unit.weights(width, fan_in) for fan_in, width in shapes[1:]]
    # A layer's error takes the place of its output, once that is no longer needed.
    errors = [*inputs[1:], unit.scratch(layers.widths[-1])]
    if of_inputs:
        errors[0] = unit.result(layers.widths[0])
    gradients = [(unit.share(*shape), unit.share(1, shape[1])) for shape in shapes if of_weights]
    ones = _Matrix(unit.code.allocate("float"), 0, 0)
    unit.code.store("float", "1.0", ones.pointer)

    def write_error(index: int, tile: _Tile, gradient: str) -> None:
        if index < layers.activated:
            _, slope = unit.activate(tile, unit.read(sums[index], tile))
            gradient = unit.code(f"fmul {tile.kind} {gradient}, {slope}")
        unit.write(errors[index], tile, gradient)

    for tile in unit.tiles(layers.widths[-1]):
        write_error(len(shapes) - 1, tile, unit.read(above, tile))
    for index, (fan_in, width) in reversed(list(enumerate(shapes))):
        if of_weights:
            for tile in unit.tiles(fan_in) if index else ():
                output, _ = unit.activate(tile, unit.read(sums[index - 1], tile))
                unit.write(inputs[index], tile, output)
            kernel, bias = gradients[index]
            # A single column is laid out as a row, which fills the vectors.
            as_row = errors[index].transposed, inputs[index], 1, unit.rows, fan_in
            as_matrix = inputs[index].transposed, errors[index], fan_in, unit.rows, width
            for tile, value in unit.product(*(as_row if width == 1 else as_matrix)):
                unit.write(kernel, tile, value)
            for tile, value in unit.product(ones, errors[index], 1, unit.rows, width):
                unit.write(bias, tile, value)
        if index:
            product = unit.product(errors[index], transposed[index - 1], unit.rows, width, fan_in)
            for tile, value in product:
                write_error(index - 1, tile, value)
    return str(unit)


class _Unit:
    """Writes a unit's code, and hands out its part of each buffer, in their order.

    The sizes are the rows, the units that share them, and each operand's number of members.
    What a caller adds while it iterates over tiles lands inside the loops over them.
    """

    def __init__(self, activation: str) -> None:
        self.code = code = Function(cpu_call.UNIT)
        self._activation = ACTIVATIONS[activation]
        self._activated_widths: set[int] = set()
        self._buffers = 0
        self._all_rows, units = (code.load("i64", "%sizes", index) for index in range(2))
        self._member = code(f"udiv i64 %unit, {units}")
        part = code(f"urem i64 %unit, {units}")
        self._first, stop = (
            code(f"udiv i64 {code.multiply(self._all_rows, x)}, {units}")
            for x in (part, code.add(part, 1))
        )
        self.rows = code.subtract(stop, self._first)

    def __str__(self) -> str:
        with_slope = jax.make_jaxpr(lambda x: jax.jvp(self._activation, [x], [np.float32(1)]))
        program = unroll(with_slope(np.float32(0)))
        widths = sorted(self._activated_widths)
        return str(self.code) + "".join(simd.vectorize(f"activate{x}", *program, x) for x in widths)

    def operand(self, width: int) -> _Matrix:
        return self._rows_of(self._operands_member(), width)

    def result(self, width: int) -> _Matrix:
        return self._rows_of(self._member, width)

    def weights(self, height: int, width: int) -> _Matrix:
        return self._next(self._operands_member(), height * width, width)

    def share(self, height: int, width: int) -> _Matrix:
        """A result that this unit has to itself."""
        return self._next("%unit", height * width, width)

    def scratch(self, width: int) -> _Matrix:
        # Rows that lie a power of two apart would crowd into a few of the cache's sets.
        stride = 16 * (math.ceil(width / 16) | 1)
        return _Matrix(self.code.allocate(f"[{MOST_ROWS * stride} x float]"), stride)

    def joined(self, widths: tuple[int, ...]) -> _Matrix:
        """So many operands side by side. XLA is slow to concatenate along the last axis."""
        joined = self.scratch(sum(widths))
        for start, width in zip(itertools.accumulate(widths, initial=0), widths, strict=False):
            part = self.operand(width)
            columns = joined._replace(pointer=self._at(joined, 0, start))
            for tile in self.tiles(width):
                self.write(columns, tile, self.read(part, tile))
        return joined

    def read(self, matrix: _Matrix, tile: _Tile) -> str:
        return self.code(f"load {tile.kind}, ptr {self._at(matrix, *tile[:2])}, align 4")

    def write(self, matrix: _Matrix, tile: _Tile, value: str) -> None:
        self.code.do(f"store {tile.kind} {value}, ptr {self._at(matrix, *tile[:2])}, align 4")

    def activate(self, tile: _Tile, value: str) -> tuple[str, str]:
        """The activation and its slope. LLVM drops whichever is not used."""
        code = self.code
        self._activated_widths.add(tile.width)
        given, found = code.allocate(tile.kind), code.allocate(f"[2 x {tile.kind}]")
        code.store(tile.kind, value, given)
        code.do(f"call void @activate{tile.width}(ptr {given}, ptr {found}) alwaysinline")
        return code.load(tile.kind, found), code.load(tile.kind, found, 1)

    def tiles(self, width: int) -> Iterator[_Tile]:
        """All of this unit's rows, of so many columns."""
        with self.code.range(0, self.rows) as row:
            yield from (_Tile(row, *panel) for panel in self._panels(width))

    def product(
        self, left: _Matrix, right: _Matrix, height: Value, inner: Value, width: int
    ) -> Iterator[tuple[_Tile, str]]:
        """Each tile of `left` [height, inner] times `right` [inner, width], and its value."""
        code = self.code
        for column, wide in self._overlapping_panels(width):
            # The registers hold several tiles' sums, a row of `right`, and one number of `left`.
            vectors = math.ceil(wide / processor().lanes)
            tall = min((processor().registers - 1) // vectors - 1, LEAST_ROWS)
            tall = min(tall, height) if isinstance(height, int) else tall
            kind = f"<{wide} x float>"
            sums = [code.allocate(kind) for _ in range(tall)]
            with code.range(0, height, tall) as top:
                top = code.least(top, code.subtract(height, tall))  # The last may overlap.
                block = left._replace(pointer=self._at(left, top, 0))
                for total in sums:
                    code.store(kind, "zeroinitializer", total)
                with code.range(0, inner) as step:
                    row = self.read(right, _Tile(step, column, wide))
                    numbers = self._at(block, 0, step)
                    for index, total in enumerate(sums):
                        number = code.load("float", numbers, index * left.row_stride)
                        terms = code.spread("float", number, wide), row, code.load(kind, total)
                        typed = ", ".join(f"{kind} {term}" for term in terms)
                        code.store(kind, code(f"call {kind} @llvm.fmuladd({typed})"), total)
                for index, total in enumerate(sums):
                    yield _Tile(code.add(top, index), column, wide), code.load(kind, total)

    def dots(self, left: _Matrix, right: _Matrix, inner: int) -> Iterator[tuple[_Tile, str]]:
        """`product` for a `right` of one column, whose vectors run along the inner axis."""
        code = self.code
        total = code.allocate("float")
        with code.range(0, self.rows) as row:
            code.store("float", "0.0", total)
            for panel in self._panels(inner):
                tile = _Tile(row, *panel)
                factors = self.read(left, tile), self.read(right, tile._replace(row=0))
                terms = code(f"fmul {tile.kind} {factors[0]}, {factors[1]}")
                operands = f"float {code.load('float', total)}, {tile.kind} {terms}"
                added = code(f"call reassoc float @llvm.vector.reduce.fadd({operands})")
                code.store("float", added, total)
            yield _Tile(row, 0, 1), code.spread("float", code.load("float", total), 1)

    def _panels(self, width: int) -> Iterator[tuple[Value, int]]:
        """The first column and the width of each run of columns that makes a tile."""
        panel = processor().lanes * processor().registers // 8
        whole = width - width % panel
        if whole:
            with self.code.range(0, whole, panel) as column:
                yield column, panel
        if whole < width:
            yield whole, width - whole

    def _overlapping_panels(self, width: int) -> Iterator[tuple[Value, int]]:
        """As `_panels`, but in whole vectors, since LLVM keeps ragged sums out of registers."""
        lanes = processor().lanes
        ragged = width > lanes and width % lanes
        yield from self._panels(width - ragged)
        if ragged:
            yield width - lanes, lanes

    def _rows_of(self, member: str, width: int) -> _Matrix:
        row = self.code.add(self.code.multiply(member, self._all_rows), self._first)
        return self._next(row, width, width)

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
