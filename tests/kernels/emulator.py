"""Runs PTX on a CPU, one thread at a time, by the meanings that NVIDIA's PTX ISA gives."""

import operator

import jax
import numpy as np

TYPES = {"f32": np.float32, "s32": np.int32, "pred": np.bool_}
OPERATIONS = {
    "mov": lambda x: x,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "min": np.fmin,  # Of a NaN and a number, both give the number.
    "max": np.fmax,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.not_,
    "selp": lambda x, y, first: x if first else y,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
    "ex2": np.exp2,
    "lg2": np.log2,
    "cvt.rn": np.float32,
    "cvt.rzi": np.int32,
    "cvt.rmi": np.floor,
    "setp.ne": lambda x, y: x < y or x > y,
    "setp.neu": operator.ne,
    **{f"setp.{name}": getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq")},
}


class Emulator:
    """A register that was never written is a `KeyError`. `executed` counts all but moves."""

    def __init__(self, code):
        lines = [x.rstrip(";").replace(",", "").split() for x in code.splitlines()]
        last_of_preamble = max(at for at, x in enumerate(lines) if x[0] == "mad.wide.u32")
        self.widths = [int(x[3]) // 4 for x in lines if x[0] == "mad.wide.u32"]
        self.lines = lines[last_of_preamble + 1 : -2]
        self.labels = {x[0][:-1]: at for at, x in enumerate(self.lines) if x[0].endswith(":")}
        self.executed = 0

    def __call__(self, table):
        assert table.shape[1] == self.widths[0]
        with np.errstate(all="ignore"):
            return np.stack([self.thread(row) for row in np.asarray(table)])

    def thread(self, inputs):
        outputs = np.full(self.widths[1], np.nan, np.float32)
        registers = {}

        def read(word, kind):
            if word.startswith("0f"):
                return np.uint32(int(word[2:], 16)).view(np.float32)
            return registers[word] if word.startswith("%") else TYPES[kind](int(word))

        at = 0
        while at < len(self.lines):
            name, *words = self.lines[at]
            at += 1
            if name == "bra" or name.startswith("@!"):
                if name == "bra" or not registers[name[2:]]:
                    at = self.labels[words[-1]]
            elif name == "ld.global.f32":
                registers[words[0]] = inputs[int(words[1][len("[%from+") : -1]) // 4]
            elif name == "st.global.f32":
                outputs[int(words[0][len("[%to+") : -1]) // 4] = read(words[1], "f32")
            elif words and name != ".pragma":
                parts = name.split(".")
                operation = OPERATIONS.get(".".join(parts[:2])) or OPERATIONS[parts[0]]
                registers[words[0]] = operation(*(read(word, parts[-1]) for word in words[1:]))
                self.executed += parts[0] != "mov"
        return outputs


def emulated_launch(code, table, width):
    shape = jax.ShapeDtypeStruct((len(table), width), np.float32)
    return jax.pure_callback(Emulator(code), shape, table)
