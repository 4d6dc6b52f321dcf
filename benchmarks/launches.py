"""Counting the kernels that a program launches, from the text that XLA compiled for a GPU."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

# These only name memory, or wait for a launch that is counted at its start.
_FREE = re.compile(r"parameter|constant|tuple|get-tuple-element|bitcast|after-all|.*-done")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%\S+ = .*? ([a-z][\w-]*)\((.*)")


class Instruction(NamedTuple):
    opcode: str
    rest: str

    @property
    def calls(self) -> list[str]:
        """The computations that it runs. Those of a fusion are within its one kernel."""
        names = {"while": "body|condition", "conditional": r"\w+_computations?", "call": "to_apply"}
        if self.opcode not in names:
            return []
        lists = re.findall(rf"\b(?:{names[self.opcode]})=(\{{.*?\}}|\S+)", self.rest)
        return re.findall(r"%([\w.-]+)", " ".join(lists))

    @property
    def origin(self) -> str:
        """The path of JAX's functions, scopes and loops that it was traced in."""
        name = re.search(r'op_name="(.*?)"', self.rest)
        return name[1] if name else ""

    @property
    def trips(self) -> int | None:
        known = re.search(r'"known_trip_count":\{"n":"(\d+)"', self.rest)
        return int(known[1]) if known else None


class Program:
    def __init__(self, text: str) -> None:
        self._computations: dict[str, list[Instruction]] = {}
        for line in text.splitlines():
            if heading := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
                body = self._computations["" if heading[1] else heading[2]] = []
            elif instruction := _INSTRUCTION.match(line):
                body.append(Instruction(*instruction.groups()))

    def loops(self, within: Instruction | None = None) -> Iterator[Instruction]:
        """The loops in the whole program or in one instruction, each before those inside it."""
        for name in within.calls if within else [""]:
            for instruction in self._computations[name]:
                if instruction.opcode == "while":
                    yield instruction
                yield from self.loops(instruction)

    def each_pass(self, loop: Instruction) -> Counter[str]:
        """Launches by opcode. XLA skips the test of a loop whose length it knows."""
        condition, body = loop.calls
        return self._launches(body) + (Counter() if loop.trips else self._launches(condition))

    def _launches(self, computation: str) -> Counter[str]:
        """A branch counts as its longest arm, and a loop of unknown length as one pass."""
        total: Counter[str] = Counter()
        for instruction in self._computations[computation]:
            if instruction.opcode == "while":
                for opcode, count in self.each_pass(instruction).items():
                    total[opcode] += (instruction.trips or 1) * count
            elif instruction.calls:
                branches = [self._launches(name) for name in instruction.calls]
                most: Counter[str] = max(branches, key=Counter.total)
                total += most
            elif not _FREE.fullmatch(instruction.opcode):
                total[instruction.opcode] += 1
        return total
