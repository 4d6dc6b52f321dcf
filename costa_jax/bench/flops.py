"""Counting the floating-point operations of a program's matrix multiplications.

XLA's own estimate takes a loop's body once, and a branch as if it always ran.
"""

import math

from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr


def count_flops(program: Jaxpr) -> int:
    """Unused results do not count. Of branches the cheapest does, and of an open loop one pass."""
    used, _ = dce_jaxpr(program, [True] * len(program.outvars))
    return sum(map(_count, used.eqns))


def _count(equation: JaxprEqn) -> int:
    if equation.primitive.name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        left = equation.invars[0].aval
        result = equation.outvars[0].aval
        return 2 * result.size * math.prod(left.shape[axis] for axis in contracted)  # type: ignore[attr-defined]
    if operation := equation.params.get("operation"):  # One of our kernels.
        return operation.flops(*(x.aval for x in equation.invars))
    inner = [count_flops(program) for program in jaxprs_in_params(equation.params)]
    if equation.primitive.name == "cond":
        return min(inner)
    return sum(inner) * equation.params.get("length", 1)
