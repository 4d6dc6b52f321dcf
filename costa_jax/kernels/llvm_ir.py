"""Writing a function in LLVM's assembly language, with Python's blocks for its control flow."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

Value = str | int  # A register, such as "%7", or a whole number.


class Function:
    """Calling it adds an instruction, and gives the register that holds the result."""

    def __init__(self, signature: str) -> None:
        self._signature = signature
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._numbers = itertools.count()

    def __call__(self, instruction: str) -> str:
        register = f"%r{next(self._numbers)}"
        self._lines.append(f"{register} = {instruction}")
        return register

    def __str__(self) -> str:
        body = "\n".join([*self._stack, *self._lines])
        # Without that attribute, LLVM would halve the vectors of most processors with AVX-512.
        return f'define {self._signature} "min-legal-vector-width"="512" {{\n{body}\nret void\n}}\n'

    def do(self, instruction: str) -> None:
        """Add an instruction that has no result."""
        self._lines.append(instruction)

    def allocate(self, kind: str) -> str:
        """A pointer to room on the stack. LLVM keeps such a variable in registers where it can."""
        register = f"%r{next(self._numbers)}"
        self._stack.append(f"{register} = alloca {kind}, align 64")
        return register

    def at(self, kind: str, pointer: str, index: Value) -> str:
        """The address of an element of an array."""
        return self(f"getelementptr inbounds {kind}, ptr {pointer}, i64 {index}")

    def load(self, kind: str, pointer: str, index: Value = 0) -> str:
        return self(f"load {kind}, ptr {self.at(kind, pointer, index) if index else pointer}")

    def store(self, kind: str, value: Value, pointer: str, index: Value = 0) -> None:
        self.do(f"store {kind} {value}, ptr {self.at(kind, pointer, index) if index else pointer}")

    def add(self, x: Value, y: Value) -> str:
        return self(f"add nsw i64 {x}, {y}")

    def subtract(self, x: Value, y: Value) -> str:
        return self(f"sub nsw i64 {x}, {y}")

    def multiply(self, x: Value, y: Value) -> str:
        return self(f"mul nsw i64 {x}, {y}")

    def least(self, x: Value, y: Value) -> str:
        return self(f"call i64 @llvm.smin.i64(i64 {x}, i64 {y})")

    def less(self, x: Value, y: Value) -> str:
        return self(f"icmp slt i64 {x}, {y}")

    def spread(self, element: str, number: Value, lanes: int) -> str:
        """A vector with this number in every lane."""
        kind = f"<{lanes} x {element}>"
        first = self(f"insertelement {kind} poison, {element} {number}, i64 0")
        return self(f"shufflevector {kind} {first}, {kind} poison, <{lanes} x i32> zeroinitializer")

    def label(self) -> str:
        return f"L{next(self._numbers)}"

    def enter(self, label: str) -> None:
        self.do(f"br label %{label}\n{label}:")

    @contextmanager
    def when(self, condition: str, then_go_to: str | None = None) -> Iterator[None]:
        """An `if`. Going back to a label before its condition makes it a `while`."""
        body, end = self.label(), self.label()
        self.do(f"br i1 {condition}, label %{body}, label %{end}\n{body}:")
        yield
        self.do(f"br label %{then_go_to or end}\n{end}:")

    @contextmanager
    def range(self, start: Value, stop: Value, step: int = 1) -> Iterator[str]:
        """A `for` loop, as over Python's `range`."""
        counter = self.allocate("i64")
        self.store("i64", start, counter)
        self.enter(top := self.label())
        index = self.load("i64", counter)
        with self.when(self.less(index, stop), then_go_to=top):
            yield index
            self.store("i64", self.add(index, step), counter)
