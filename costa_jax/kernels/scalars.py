"""A program of single numbers. It folds constants as it is built, so zeros cost nothing."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

BOOL = np.dtype(bool)
COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
FOLDS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in (*COMPARISONS, "add", "sub", "mul", "neg")},
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "rem": np.fmod,
    "floor": np.floor,
    "sqrt": np.sqrt,
    "reciprocal": np.reciprocal,
    "exp2": np.exp2,
    "log2": np.log2,
    "convert": lambda value: value,
    "in_any_lane": lambda value: value,
}
_NEUTRAL = {"add": 0, "mul": 1, "and": True, "or": False, "min": np.inf, "max": -np.inf}
_ABSORBING = {"mul": 0, "and": False, "or": True}
_COMMUTATIVE = {"add", "mul", "and", "or"}
_MOST_SCALARS = 500_000  # Past this, compiling would take minutes.


class UnsupportedError(Exception):
    """It names what no kernel can do."""


@dataclass(eq=False)
class Scope:
    """The whole program, a loop's body, or one side of a branch."""

    parent: "Scope | None" = None
    repeats: bool = False


@dataclass(eq=False, slots=True, repr=False)
class Scalar:
    """An operation and its result. Only a `variable` changes, when its `control` assigns it."""

    program: "Program"
    op: str
    dtype: np.dtype
    args: tuple["Scalar", ...]
    scope: Scope
    value: Any = None  # A constant's, or an input's number.
    number: int = -1  # Its place in the program. A constant has none.
    control: "Scalar | None" = None
    # A variable's values, each given at the end of a scope. A control's scopes have no values.
    assigned: dict[Scope, Any] = field(default_factory=dict)

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def is_choice(self) -> bool:
        """Whether it is one of two constants, as a Boolean that was made a number is."""
        return self.op == "select" and self.args[0].is_constant and self.args[1].is_constant

    def equals(self, value: Any) -> bool:
        return self.is_constant and self.value == value

    def apply(self, op: str, *others: Any) -> "Scalar":
        """The others may be Python's numbers."""
        operands = (x if isinstance(x, Scalar) else self.like(x) for x in others)
        return self.program.apply(op, BOOL if op in COMPARISONS else self.dtype, self, *operands)

    def like(self, value: Any) -> "Scalar":
        return self.program.constant(value, self.dtype)

    def where(self, chosen: "Scalar", other: "Scalar") -> "Scalar":
        if self.is_constant or chosen is other:
            return chosen if self.value else other
        if chosen.dtype == BOOL:
            return self.apply("and", chosen).apply("or", self.apply("not").apply("and", other))
        return self.program.apply("select", chosen.dtype, chosen, other, self)

    def __add__(self, other: Any) -> "Scalar":
        return self.apply("add", other)

    def __sub__(self, other: Any) -> "Scalar":
        return self.apply("sub", other)

    def __mul__(self, other: Any) -> "Scalar":
        return self.apply("mul", other)

    def __truediv__(self, other: "Scalar") -> "Scalar":
        return self * other.apply("reciprocal")

    def __neg__(self) -> "Scalar":
        return self.apply("neg")

    def __abs__(self) -> "Scalar":
        return self.apply("abs")

    def __lt__(self, other: Any) -> "Scalar":
        return self.apply("lt", other)


Scalars = Sequence[Scalar]


class Program:
    """Scalars in an order in which they can be computed."""

    def __init__(self) -> None:
        self.scalars: list[Scalar] = []
        self.scope = Scope()
        self._constants: dict[tuple[np.dtype, bytes], Scalar] = {}
        self._known: dict[tuple[Any, ...], Scalar] = {}

    def constant(self, value: Any, dtype: DTypeLike) -> Scalar:
        number = np.asarray(value).astype(dtype)[()]
        number = number or number.dtype.type(0)  # -0 would not be known for the same zero.
        key = (number.dtype, number.tobytes())
        if key not in self._constants:
            self._constants[key] = Scalar(self, "constant", number.dtype, (), self.scope, number)
        return self._constants[key]

    def new(self, op: str, dtype: np.dtype, *args: Scalar, value: Any = None) -> Scalar:
        if len(self.scalars) >= _MOST_SCALARS:
            raise UnsupportedError(f"more than {_MOST_SCALARS:,} operations")
        self.scalars.append(Scalar(self, op, dtype, args, self.scope, value, len(self.scalars)))
        return self.scalars[-1]

    def apply(self, op: str, dtype: np.dtype, *args: Scalar) -> Scalar:
        if simpler := _shortcut(op, *args):
            return simpler
        if op in FOLDS and all(x.is_constant for x in args):
            with np.errstate(all="ignore"):
                return self.constant(FOLDS[op](*(x.value for x in args)), dtype)
        if op in COMPARISONS and args[0].is_choice and args[1].is_constant:
            chosen, other, condition = args[0].args
            return condition.where(chosen.apply(op, args[1]), other.apply(op, args[1]))
        if op in _COMMUTATIVE:
            args = tuple(sorted(args, key=operator.attrgetter("number")))
        key = (op, dtype, *args)
        if key not in self._known:
            self._known[key] = self.new(op, dtype, *args)
        return self._known[key]

    def branch(
        self, condition: Scalar, then: Callable[[], Scalars], otherwise: Callable[[], Scalars]
    ) -> Scalars:
        if condition.is_constant:
            return then() if condition.value else otherwise()
        sides = {}
        for side in (then, otherwise):
            with self._within(Scope(self.scope)):
                sides[self.scope] = side()
        control = self.new("branch", BOOL, condition)
        control.assigned = dict.fromkeys(sides)

        def merge(first: Scalar, second: Scalar) -> Scalar:
            if first is second:
                return first
            variable = self.new("variable", first.dtype)
            variable.control = control
            variable.assigned = dict(zip(sides, (first, second), strict=True))
            return variable

        return list(map(merge, *sides.values()))

    def loop(
        self, going: Callable[[Scalars], Scalar], body: Callable[[Scalars], Scalars], start: Scalars
    ) -> Scalars:
        """As `lax.while_loop`. A variable's argument is its first value."""
        *variables, goes_on = (self.new("variable", x.dtype, x) for x in (*start, going(start)))
        scope = Scope(self.scope, repeats=True)
        with self._within(scope):
            following = body(variables)
            following = [*following, going(following)]
        control = self.new("loop", BOOL, goes_on)
        control.assigned = {scope: None}
        for variable, value in zip((*variables, goes_on), following, strict=True):
            variable.control = control
            variable.assigned = {scope: value}
        return variables

    @contextmanager
    def _within(self, scope: Scope) -> Iterator[None]:
        """What is computed in a scope is not there to share once it has ended."""
        outer = self.scope
        known = len(self._known)
        self.scope = scope
        yield
        self.scope = outer
        while len(self._known) > known:
            self._known.popitem()


def _shortcut(op: str, *args: Scalar) -> Scalar | None:
    if op == "sub" and args[1].equals(0):
        return args[0]
    if op == "sub" and args[0].equals(0):
        return -args[1]
    if op in ("neg", "not") and args[0].op == op:
        return args[0].args[0]
    if op == "mul":
        for one, other in (args, args[::-1]):
            if one.equals(-1):
                return -other
    if op in _NEUTRAL and (op not in ("and", "or") or args[0].dtype == BOOL):
        for one, other in (args, args[::-1]):
            if one.equals(_NEUTRAL[op]):
                return other
            if op in _ABSORBING and one.equals(_ABSORBING[op]):
                return one
    return None
