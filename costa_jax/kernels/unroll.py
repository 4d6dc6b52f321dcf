"""From a traced function of arrays to a program of scalars."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from costa_jax.kernels.arrays import RULES, Grid, constants, each, values_of
from costa_jax.kernels.functions import select
from costa_jax.kernels.scalars import Program, Scalar, Scalars, UnsupportedError

Grids = Sequence[Grid]
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}
_TAKE_EMPTY = {"concatenate", "scatter", "scatter-add", "scatter-mul"}
_IN_ANY_LANE = core.Primitive("in_any_lane")
_IN_ANY_LANE.def_abstract_eval(lambda flag: flag)


def in_any_lane(flag: jax.Array) -> jax.Array:
    """For a kernel's `lax.cond` whose first branch is right, though wasted, where `flag` is false.

    A CPU then takes that branch in all lanes or in none, and need not choose each result by lane.
    """
    return _IN_ANY_LANE.bind(flag)


def unroll(jaxpr: core.ClosedJaxpr) -> tuple[Program, Scalars]:
    """The program, whose inputs are numbered as if raveled and joined, and its outputs."""
    program = Program()
    dtypes = [aval.dtype for aval in jaxpr.in_avals for _ in range(aval.size)]
    inputs = [program.new("input", dtype, value=index) for index, dtype in enumerate(dtypes)]
    return program, _flat(_Interpreter(program).run(jaxpr, *_shaped(inputs, jaxpr.in_avals)))


def _flat(grids: Grids) -> Scalars:
    return [scalar for grid in grids for scalar in grid.flat]


def _shaped(scalars: Scalars, likes: Sequence[Any]) -> list[Grid]:
    rest = iter(scalars)
    return [np.fromiter(rest, object, like.size).reshape(like.shape) for like in likes]


class _Interpreter:
    def __init__(self, program: Program) -> None:
        self._program = program

    def run(self, closed: core.ClosedJaxpr, *inputs: Grid) -> Grids:
        jaxpr = closed.jaxpr
        if any(isinstance(x, jax.core.Tracer) for x in closed.consts):
            raise UnsupportedError("a constant that is being traced")
        grids = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, values in zip(jaxpr.constvars, closed.consts, strict=True):
            grids[variable] = self._constants(values, variable.aval)

        def read(x: Any) -> Grid:
            return self._constants(x.val, x.aval) if isinstance(x, core.Literal) else grids[x]

        for equation in jaxpr.eqns:
            results = self._results(equation, list(map(read, equation.invars)))
            grids.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _constants(self, values: Any, aval: Any) -> Grid:
        return constants(self._program, np.broadcast_to(values, aval.shape), aval.dtype)

    def _results(self, equation: core.JaxprEqn, operands: Grids) -> Grids:
        primitive = equation.primitive
        name = primitive.name
        avals: list[Any] = [x.aval for x in equation.outvars]
        if name in _CALLS:
            return self.run(equation.params[_CALLS[name]], *operands)
        if name in ("cond", "scan", "while"):
            return getattr(self, f"_{name}")(avals, operands, **equation.params)
        if not any(aval.size for aval in avals):
            return _shaped([], avals)
        try:
            if name in RULES and (name in _TAKE_EMPTY or all(x.size for x in operands)):
                results = RULES[name](*operands, **equation.params)
            else:
                results = self._evaluated(equation, operands)
        except UnsupportedError:
            # It is a fault only if an output depends on it.
            return [np.full(x.shape, self._program.new(name, x.dtype)) for x in avals]
        results = results if primitive.multiple_results else [results]
        return [np.asarray(x, object) for x in results]

    def _evaluated(self, equation: core.JaxprEqn, operands: Grids) -> Any:
        """JAX itself computes any other primitive, if its operands are constant."""
        avals: list[Any] = [x.aval for x in equation.invars]
        values = [values_of(x, aval.dtype) for x, aval in zip(operands, avals, strict=True)]
        with jax.ensure_compile_time_eval():
            results = equation.primitive.bind(*values, **equation.params)
        return jax.tree.map(lambda x: self._constants(x, x), results)

    def _cond(self, avals: Any, operands: Grids, branches: Any, **_: Any) -> Grids:
        index, *inputs = operands

        def side(number: int) -> Callable[[], Scalars]:
            return lambda: _flat(self.run(branches[number], *inputs))

        def choose(number: int) -> Scalars:
            if not number:
                return side(0)()
            taken = index.item().apply("eq", number)
            return self._program.branch(taken, side(number), lambda: choose(number - 1))

        return _shaped(choose(len(branches) - 1), avals)

    def _while(self, avals: Any, operands: Grids, **params: Any) -> Grids:
        first = params["cond_nconsts"]
        second = first + params["body_nconsts"]

        def going(carry: Scalars) -> Scalar:
            (answer,) = self.run(params["cond_jaxpr"], *operands[:first], *_shaped(carry, avals))
            return answer.item()

        def body(carry: Scalars) -> Scalars:
            fixed = operands[first:second]
            return _flat(self.run(params["body_jaxpr"], *fixed, *_shaped(carry, avals)))

        return _shaped(self._program.loop(going, body, _flat(operands[second:])), avals)

    def _scan(self, avals: Any, operands: Grids, jaxpr: Any, length: int, **params: Any) -> Grids:
        """A loop, unless it asks to be unrolled whole, which keeps each pass's own zeros."""
        # JAX's releases name these counts differently, but what is scanned has one more axis.
        carried = sum(x.ndim == y.ndim for x, y in zip(avals, jaxpr.out_avals, strict=True))
        whole = sum(x.ndim == y.ndim for x, y in zip(operands, jaxpr.in_avals, strict=True))
        fixed = operands[: whole - carried]

        def advance(count: Scalar, grids: Grids) -> Grids:
            index = -count + (length - 1) if params["reverse"] else count
            rows = [_row(index, grid) for grid in operands[whole:]]
            results = self.run(jaxpr, *fixed, *grids[:carried], *rows)
            stacks = zip(grids[carried:], results[carried:], strict=True)
            return [*results[:carried], *(_with_row(index, *pair) for pair in stacks)]

        def body(carry: Scalars) -> Scalars:
            return [carry[0] + 1, *_flat(advance(carry[0], _shaped(carry[1:], avals)))]

        zero = self._program.constant(0, np.int32)
        blanks = (self._constants(0, aval) for aval in avals[carried:])
        grids: Grids = [*operands[whole - carried : whole], *blanks]
        if params["unroll"] in range(1, length):
            carry = self._program.loop(lambda x: x[0] < length, body, [zero, *_flat(grids)])
            return _shaped(carry[1:], avals)
        for count in range(length):
            grids = advance(zero + count, grids)
        return grids


def _row(index: Scalar, grid: Grid) -> Grid:
    if index.is_constant:
        return grid[index.value, ...]
    chosen = [select(index, *cases) for cases in grid.reshape(len(grid), -1).T]
    return np.array(chosen, object).reshape(grid.shape[1:])


def _with_row(index: Scalar, grid: Grid, row: Grid) -> Grid:
    chosen = each(lambda number: index.apply("eq", number), np.arange(len(grid)))
    return each(Scalar.where, chosen.reshape(-1, *[1] * row.ndim), row, grid)
