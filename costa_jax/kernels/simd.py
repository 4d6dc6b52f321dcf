"""From a program of scalars to LLVM's vector code, which runs a copy of it in each SIMD lane.

A branch runs if any lane takes it, and a loop until every lane is done. A mask then chooses what
each lane keeps, so no lane's result depends on another's.
"""

import math
import struct
from contextlib import nullcontext

import numpy as np

from costa_jax.kernels.llvm_ir import Function
from costa_jax.kernels.scalars import COMPARISONS, Program, Scalar, Scalars, Scope, UnsupportedError
from costa_jax.kernels.schedule import Schedule

_TYPES = {"float32": "float", "int32": "i32", "bool": "i1"}
# By operation and the first operand's type. {t} is that type as a vector.
_INSTRUCTIONS = {
    **{(op, "float"): f"f{op} contract {{t}} {{0}}, {{1}}" for op in ("add", "sub", "mul")},
    **{(op, "i32"): f"{op} {{t}} {{0}}, {{1}}" for op in ("add", "sub", "mul", "and", "or")},
    **{(op, "i1"): f"{op} {{t}} {{0}}, {{1}}" for op in ("and", "or")},
    **{(op, "float"): f"fcmp o{op} {{t}} {{0}}, {{1}}" for op in COMPARISONS},
    **{(op, "i32"): f"icmp s{op} {{t}} {{0}}, {{1}}" for op in COMPARISONS},
    **{(op, x): f"icmp {op} {{t}} {{0}}, {{1}}" for op in ("eq", "ne") for x in ("i32", "i1")},
    **{(op, "float"): f"call {{t}} @llvm.{op}({{t}} {{0}})" for op in ("sqrt", "floor", "log2")},
    **{("select", x): "select <{n} x i1> {2}, {t} {0}, {t} {1}" for x in ("float", "i32")},
    ("ne", "float"): "fcmp une {t} {0}, {1}",  # True of a NaN.
    ("not", "i1"): "xor {t} {0}, splat (i1 1)",
    ("neg", "float"): "fneg {t} {0}",
    ("neg", "i32"): "sub {t} zeroinitializer, {0}",
    ("abs", "float"): "call {t} @llvm.fabs({t} {0})",
    ("abs", "i32"): "call {t} @llvm.abs({t} {0}, i1 false)",
    ("reciprocal", "float"): "fdiv {t} splat (float 1.0), {0}",
    ("convert", "float"): "call <{n} x i32> @llvm.fptosi.sat({t} {0})",
    ("convert", "i32"): "sitofp {t} {0} to <{n} x float>",
    ("in_any_lane", "i1"): "freeze {t} {0}",
}
_EXPONENTIAL = [math.log(2) ** n / math.factorial(n) for n in range(8)]
# Adding this rounds to a whole number, and leaves that with an exponent's bias in the lowest bits.
_ROUNDER = 1.5 * 2**23 + 127


def vectorize(name: str, program: Program, outputs: Scalars, lanes: int) -> str:
    """The function `name(inputs, outputs)`, of pointers to float32 [scalar, lane]."""
    writer = _Writer(name, Schedule(program, outputs), lanes)
    writer.write(program.scope, "splat (i1 1)")
    for index, scalar in enumerate(outputs):
        writer.code.store(writer.type(scalar), writer.value(scalar), "%outputs", index)
    return str(writer.code)


def splat(number: float) -> str:
    """LLVM spells a float32 as the bits of the float64 that equals it."""
    return f"splat (float 0x{struct.pack('>d', np.float32(number)).hex()})"


class _Writer:
    def __init__(self, name: str, schedule: Schedule, lanes: int) -> None:
        self.code = Function(f"internal void @{name}(ptr noalias %inputs, ptr noalias %outputs)")
        self._schedule = schedule
        self._lanes = lanes
        self._mask = f"<{lanes} x i1>"
        self._registers = {
            x: self.code.allocate(self.type(x)) for x in schedule.scalars if x.op == "variable"
        }

    def type(self, scalar: Scalar) -> str:
        return f"<{self._lanes} x {_element(scalar)}>"

    def value(self, scalar: Scalar) -> str:
        if scalar.op == "variable":
            return self.code.load(self.type(scalar), self._registers[scalar])
        if not scalar.is_constant:
            return self._registers[scalar]
        kind = _element(scalar)
        return splat(scalar.value) if kind == "float" else f"splat ({kind} {int(scalar.value)})"

    def write(self, scope: Scope, mask: str) -> None:
        """`mask` holds in the lanes that have really entered the scope."""
        for scalar in self._schedule.within[scope]:
            match scalar.op:
                case "input":
                    self._registers[scalar] = self.code.load(
                        self.type(scalar), "%inputs", scalar.value
                    )
                case "variable":
                    for first in scalar.args:
                        self._store(scalar, self.value(first))
                case "branch":
                    self._branch(scalar, mask)
                case "loop":
                    self._loop(scalar, mask)
                case op:
                    operands = list(map(self.value, scalar.args))
                    if not operands:
                        raise UnsupportedError(op)
                    self._registers[scalar] = self._compute(op, scalar.args[0], *operands)

    def _branch(self, branch: Scalar, mask: str) -> None:
        then, otherwise = branch.assigned
        (condition,) = branch.args
        code = self.code
        taken = self.value(condition)
        left = code(f"xor {self._mask} {taken}, splat (i1 1)")
        left = code(f"and {self._mask} {left}, {mask}")
        with code.when(self._any(left)) if self._schedule.within[otherwise] else nullcontext():
            self._side(branch, otherwise, left)
        taken = code(f"and {self._mask} {taken}, {mask}")
        with code.when(self._any(taken)):
            if condition.op == "in_any_lane":
                self._side(branch, then, mask)
            else:
                self._side(branch, then, taken, keep_others=True)

    def _loop(self, loop: Scalar, mask: str) -> None:
        (body,) = loop.assigned
        self.code.enter(top := self.code.label())
        going = self.code(f"and {self._mask} {self.value(loop.args[0])}, {mask}")
        with self.code.when(self._any(going), then_go_to=top):
            self._side(loop, body, going, keep_others=True)

    def _side(self, control: Scalar, scope: Scope, mask: str, keep_others: bool = False) -> None:
        """Run a scope and assign its variables. One's new value may be another's old one."""
        self.write(scope, mask)
        values = {x: self.value(x.assigned[scope]) for x in self._schedule.variables[control]}
        for variable, value in values.items():
            if keep_others:
                value = self._select(mask, self.type(variable), value, self.value(variable))
            self._store(variable, value)

    def _compute(self, op: str, first: Scalar, *operands: str) -> str:
        kind = self.type(first)
        if op in ("min", "max"):
            # One instruction on x86. A NaN in the first operand stays, as when it is clipped.
            x, y = operands
            beyond = self._compute("lt" if op == "min" else "gt", first, y, x)
            return self._select(beyond, kind, y, x)
        if op == "exp2":
            return self._exp2(first, *operands)
        if (instruction := _INSTRUCTIONS.get((op, _element(first)))) is None:
            raise UnsupportedError(op)
        return self.code(instruction.format(*operands, t=kind, n=self._lanes))

    def _exp2(self, like: Scalar, x: str) -> str:
        """A series for the fraction, times the whole power. LLVM would call C for each lane."""

        def compute(op: str, *operands: str) -> str:
            return self._compute(op, like, *operands)

        x = compute("min", compute("max", x, splat(-127)), splat(128))
        rounded = compute("add", x, splat(_ROUNDER))
        fraction = compute("sub", x, compute("sub", rounded, splat(_ROUNDER)))
        series = splat(_EXPONENTIAL[-1])
        for coefficient in _EXPONENTIAL[-2::-1]:
            series = compute("add", compute("mul", series, fraction), splat(coefficient))
        floats, bits = self.type(like), f"<{self._lanes} x i32>"
        whole = self.code(f"bitcast {floats} {rounded} to {bits}")
        whole = self.code(f"shl {bits} {whole}, splat (i32 23)")
        return compute("mul", series, self.code(f"bitcast {bits} {whole} to {floats}"))

    def _select(self, mask: str, kind: str, chosen: str, other: str) -> str:
        return self.code(f"select {self._mask} {mask}, {kind} {chosen}, {kind} {other}")

    def _any(self, mask: str) -> str:
        return self.code(f"call i1 @llvm.vector.reduce.or({self._mask} {mask})")

    def _store(self, variable: Scalar, value: str) -> None:
        self.code.store(self.type(variable), value, self._registers[variable])


def _element(scalar: Scalar) -> str:
    if scalar.dtype.name not in _TYPES:
        raise UnsupportedError(scalar.dtype.name)
    return _TYPES[scalar.dtype.name]
