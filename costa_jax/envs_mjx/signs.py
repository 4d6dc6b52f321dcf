"""Whether a function's form alone shows that it never gives a negative number."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.extend import core

from costa_jax.errors import InputError
from costa_jax.trees import PyTree

_NEVER_NEGATIVE = {"abs", "square", "sqrt", "exp", "logistic"}
# These primitives are not negative if none of their operands is.
_KEEPING = {"add", "mul", "div", "min", "pow", "integer_pow", "tanh", "log1p", "dot_general"}
_KEEPING |= {"reduce_sum", "reduce_max", "reduce_min", "convert_element_type", "broadcast_in_dim"}
_KEEPING |= {"reshape", "squeeze", "slice", "concatenate", "stack", "unstack"}


class NegativeCosts:
    """Tells the host of a negative cost in compiled code. JAX does not cache such a program."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._least = 0.0  # Since the last `check`.

    def note(self, least: Array) -> None:
        jax.lax.cond(least < 0, lambda x: jax.debug.callback(self._keep, x), lambda _: None, least)

    def check(self) -> None:
        jax.effects_barrier()
        least, self._least = self._least, 0.0
        if least < 0:
            raise InputError(
                f"{self._name} gave a step the cost {least:g}, but a cost must not be "
                "negative; make a violation positive, and any other step 0"
            )

    def _keep(self, cost: Array) -> None:
        self._least = min(self._least, float(np.asarray(cost)))


def never_negative(function: Callable[..., PyTree], *arguments: PyTree) -> bool:
    """True if the function's jaxpr proves it. False means only that it may be negative."""
    traced = jax.make_jaxpr(function)(*arguments)
    return all(_outputs(traced, [False] * len(traced.in_avals)))


def _outputs(traced: core.ClosedJaxpr, inputs: Sequence[bool]) -> list[bool]:
    jaxpr = traced.jaxpr
    constants = dict(zip(jaxpr.constvars, traced.consts, strict=True))
    shown = dict(zip(jaxpr.invars, inputs, strict=True))

    def is_shown(x: Any) -> bool:
        if jax.dtypes.issubdtype(x.aval.dtype, jax.dtypes.extended):  # Such as a random key.
            return False
        if isinstance(x, core.Literal) or x in constants:
            return bool(np.all(np.asarray(x.val if hasattr(x, "val") else constants[x]) >= 0))
        return x.aval.dtype == bool or shown.get(x, False)

    for equation in jaxpr.eqns:
        operands = list(map(is_shown, equation.invars))
        params = equation.params
        if equation.primitive.name in ("jit", "custom_jvp_call"):
            results = _outputs(params.get("jaxpr") or params["call_jaxpr"], operands)
        else:
            results = [_result(equation, operands)] * len(equation.outvars)
        shown.update(zip(equation.outvars, results, strict=True))
    return list(map(is_shown, jaxpr.outvars))


def _result(equation: core.JaxprEqn, operands: list[bool]) -> bool:
    match name := equation.primitive.name:
        case "max":
            return any(operands)
        case "select_n":
            return all(operands[1:])
        case "dynamic_slice":
            return operands[0]
        case "integer_pow" if equation.params["y"] % 2 == 0:
            return True
        case "mul" if equation.invars[0] is equation.invars[1]:
            return True
    return name in _NEVER_NEGATIVE or (name in _KEEPING and all(operands))
