"""JAX's own random bits, from one kernel on a CPU.

There XLA compiles a loop for every split and every draw, which is a third of its work on the train
step. The hash is Threefry-2x32: Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3", 2011.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.random import define_prng_impl, threefry_prng_impl

from costa_jax.kernels import cpu_call
from costa_jax.kernels.llvm_ir import Function
from costa_jax.kernels.machine_code import processor
from costa_jax.kernels.primitive import Arrays, Operation, Shapes

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


@dataclass(frozen=True)
class _Hash(Operation):
    """Of keys [row, 2], each with `count` numbers that run on from its own first [row].

    A hash is two words [row, count, 2], or where they are `merged`, their exclusive or.
    """

    count: int
    merged: bool = False
    dtype = "uint32"

    def plain(self, *operands: Array) -> Arrays:
        keys, first = operands
        numbers = first[:, None] + jnp.arange(self.count, dtype=self.dtype)
        words = jax.vmap(jax.vmap(threefry_prng_impl.fold_in, (None, 0)))(keys, numbers)
        return [words[..., 0] ^ words[..., 1] if self.merged else words]

    def shapes(self, *operands: Any) -> Shapes:
        return [(operands[0].shape[0], self.count, *[2] * (not self.merged))]

    def launch(self, *operands: Array) -> Arrays:
        name = cpu_call.register(b"threefry %d" % self.merged, self._write)
        sizes = len(operands[0]), self.count
        return cpu_call.call(name, self.shapes(*operands), operands, 1, *sizes, dtype=self.dtype)

    def _write(self) -> str:
        code = Function(cpu_call.UNIT)
        lanes = processor().lanes
        kind = f"<{lanes} x i32>"
        keys, firsts, results = (code.load("ptr", "%buffers", index) for index in range(3))
        rows, count = (code.load("i64", "%sizes", index) for index in range(2))
        each_lane = f"<{', '.join(f'i32 {lane}' for lane in range(lanes))}>"
        found = [code.allocate(kind) for _ in range(1 if self.merged else 2)]
        with code.range(0, rows) as row, code.range(0, count, lanes) as start:
            key = [code.load("i32", code.at("[2 x i32]", keys, row), index) for index in range(2)]
            first = f"add i32 {code.load('i32', firsts, row)}, {code(f'trunc i64 {start} to i32')}"
            *key, first = (code.spread("i32", x, lanes) for x in (*key, code(first)))
            words = _rounds(code, kind, key, code(f"add {kind} {first}, {each_lane}"))
            words = [code(f"xor {kind} {words[0]}, {words[1]}")] if self.merged else words
            for room, word in zip(found, words, strict=True):
                code.store(kind, word, room)
            before = code.add(code.multiply(row, count), start)
            with code.range(0, code.least(lanes, code.subtract(count, start))) as lane:
                own = code.at(f"[{len(found)} x i32]", results, code.add(before, lane))
                for index, room in enumerate(found):
                    code.store("i32", code.load("i32", room, lane), own, index)
        return str(code)


def _rounds(code: Function, kind: str, key: list[str], number: str) -> list[str]:
    def do(op: str, x: str, y: str) -> str:
        return code(f"{op} {kind} {x}, {y}")

    key = [*key, do("xor", do("xor", *key), f"splat (i32 {_PARITY})")]
    x, y = key[0], do("add", number, key[1])
    for block in range(1, 6):
        for bits in _ROTATIONS[(block - 1) % 2]:
            x = do("add", x, y)
            operands = f"{kind} {y}, {kind} {y}, {kind} splat (i32 {bits})"
            y = do("xor", x, code(f"call {kind} @llvm.fshl({operands})"))
        x = do("add", x, key[block % 3])
        y = do("add", y, do("add", key[(block + 1) % 3], f"splat (i32 {block})"))
    return [x, y]


def _split(key: Array, shape: tuple[int, ...]) -> Array:
    return _Hash(math.prod(shape))(key[None], jnp.zeros(1, "uint32"))[0].reshape(*shape, 2)


def _fold_in(key: Array, number: Any) -> Array:
    return _Hash(1)(key[None], jnp.uint32(number)[None])[0].reshape(2)


def _bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    if width != 32:
        return threefry_prng_impl.random_bits(key, width, shape)
    return _Hash(math.prod(shape), merged=True)(key[None], jnp.zeros(1, "uint32"))[0].reshape(shape)


IMPLEMENTATION: Any = define_prng_impl(
    key_shape=(2,),
    seed=threefry_prng_impl.seed,
    split=_split,
    random_bits=_bits,
    fold_in=_fold_in,
    name="costa_threefry",
    tag="cfry",
)
