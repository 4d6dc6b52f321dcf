"""JAX's elementwise primitives that are no single instruction, in terms of those that are."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from costa_jax.kernels.scalars import BOOL, Scalar

_PI_HIGH = 3.140625  # It has so few bits that its multiples are exact.
# The hardware's sine is wrong by 5e-7 even near zero, where a step's rotations lie.
_SINE = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]
_COSINE = [(-1) ** n / math.factorial(2 * n) for n in range(7)]
_ARCTANGENT = [(-1) ** n / (2 * n + 1) for n in range(5)]


def convert(x: Scalar, dtype: np.dtype) -> Scalar:
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return x.apply("ne", 0)
    if x.dtype == BOOL:
        return x.where(x.program.constant(1, dtype), x.program.constant(0, dtype))
    return x.program.apply("convert", dtype, x)


def integer_power(x: Scalar, power: int) -> Scalar:
    product = functools.reduce(Scalar.__mul__, [x] * abs(power), x.like(1))
    return product if power >= 0 else product.apply("reciprocal")


def select(which: Scalar, *cases: Scalar) -> Scalar:
    """As `lax.select_n`."""
    if which.dtype == BOOL:
        return which.where(cases[1], cases[0])
    chosen = cases[0]
    for index, case in enumerate(cases[1:], 1):
        chosen = which.apply("eq", index).where(case, chosen)
    return chosen


def _divide(x: Scalar, y: Scalar) -> Scalar:
    if x.is_constant and y.is_constant and y.value:
        return x.like(x.value / y.value)  # Integers are truncated, as in C.
    return x / y if x.dtype.kind == "f" else x.apply("div", y)


def _power(x: Scalar, y: Scalar) -> Scalar:
    if y.is_constant and y.value in range(-8, 9):
        return integer_power(x, int(y.value))
    y = convert(y, x.dtype)
    return y.apply("eq", 0).where(x.like(1), (y * x.apply("log2")).apply("exp2"))


def _series(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """In even powers, by Horner's rule."""
    return functools.reduce(lambda total, c: total * (x * x) + c, coefficients[::-1], x.like(0))


def _sine_and_cosine(x: Scalar) -> tuple[Scalar, Scalar]:
    half_turns = (x * (1 / math.pi) + 0.5).apply("floor")
    rest = x - half_turns * _PI_HIGH - half_turns * (math.pi - _PI_HIGH)
    sign = (half_turns * 0.5).apply("floor") * 4 - half_turns * 2 + 1
    return sign * rest * _series(rest, _SINE), sign * _series(rest, _COSINE)


def _arctangent(y: Scalar, x: Scalar) -> Scalar:
    tangent = abs(x).apply("min", abs(y)) / abs(x).apply("max", abs(y)).apply("max", 1e-30)
    for _ in range(2):  # Each halves the angle.
        tangent /= (tangent * tangent + 1).apply("sqrt") + 1
    angle = tangent * _series(tangent, _ARCTANGENT) * 4
    angle = (abs(x) < abs(y)).where(-angle + math.pi / 2, angle)
    angle = (x < 0).where(-angle + math.pi, angle)
    return (y < 0).where(-angle, angle)


def _exp(x: Scalar) -> Scalar:
    return (x * (1 / math.log(2))).apply("exp2")


def _logistic(x: Scalar) -> Scalar:
    return (_exp(-x) + 1).apply("reciprocal")


FUNCTIONS: dict[str, Callable[..., Scalar]] = {
    "add_any": Scalar.__add__,
    "atan2": _arctangent,
    "clamp": lambda low, x, high: x.apply("max", low).apply("min", high),
    "cos": lambda x: _sine_and_cosine(x)[1],
    "div": _divide,
    "exp": _exp,
    "is_finite": lambda x: abs(x) < math.inf,
    "log": lambda x: x.apply("log2") * math.log(2),
    "logistic": _logistic,
    "pow": _power,
    "rsqrt": lambda x: x.apply("sqrt").apply("reciprocal"),
    "select_n": select,
    "sign": lambda x: (x < 0).where(x.like(-1), x.apply("gt", 0).where(x.like(1), x)),
    "sin": lambda x: _sine_and_cosine(x)[0],
    "square": lambda x: x * x,
    "tanh": lambda x: _logistic(x * 2) * 2 - 1,
}
