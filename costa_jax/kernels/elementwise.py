"""One function of single numbers, applied to all of a model's arrays by one kernel on a CPU.

XLA would compile and launch a kernel for each result of each array.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.jax_defaults import jax_defaults
from costa_jax.kernels import cpu_call, simd
from costa_jax.kernels.llvm_ir import Function
from costa_jax.kernels.machine_code import processor
from costa_jax.kernels.primitive import Arrays, Operation, Shapes
from costa_jax.kernels.unroll import unroll


def update(function: Callable[..., Any], numbers: Array, *trees: Any) -> list[Any]:
    """New values for all `trees` but the last, of `function(numbers, *an element of each)`."""
    structure: Any = jax.tree.structure(trees[0])
    groups = zip(*map(structure.flatten_up_to, trees), strict=True)
    results = _Update(function, len(trees))(numbers, *itertools.chain(*groups))
    changed = len(trees) - 1
    return [structure.unflatten(results[tree::changed]) for tree in range(changed)]


@dataclass(frozen=True)
class _Update(Operation):
    """Its operands are the numbers, then groups of `arity` arrays. All may lead with members.

    No array is reshaped, or XLA would copy it where it could have been updated in place.
    """

    function: Callable[..., Any]
    arity: int

    def plain(self, *operands: Array) -> Arrays:
        groups = (operands[x : x + self.arity] for x in range(1, len(operands), self.arity))
        function = self.function
        for _ in operands[0].shape[:-1]:
            function = jax.vmap(function)
        return [x for group in groups for x in function(operands[0], *group)]

    def batch(self, size: int, stacks: Arrays) -> Arrays:
        return self(*(jnp.broadcast_to(x, (size, *x.shape[1:])) for x in stacks))

    def shapes(self, *operands: Any) -> Shapes:
        return [operands[index].shape for index in self._replaced(operands)]

    def launch(self, *operands: Array) -> Arrays:
        members, numbers = math.prod(operands[0].shape[:-1]), operands[0].shape[-1]
        with jax_defaults():
            one = np.float32(0)
            traced = jax.make_jaxpr(self.function)(np.full(numbers, one), *[one] * self.arity)
        name = cpu_call.register(str(traced).encode(), lambda: self._write(traced, numbers))
        lengths = [x.size // members for x in operands[1 :: self.arity]]
        units, sizes = members * len(lengths), (len(lengths), *lengths)
        shapes, replaced = self.shapes(*operands), self._replaced(operands)
        return cpu_call.call(name, shapes, operands, units, *sizes, in_place_of=replaced)

    def _replaced(self, operands: Sequence[Any]) -> list[int]:
        return [index for index in range(len(operands)) if index % self.arity]

    def _write(self, traced: Any, numbers: int) -> str:
        """A unit is one member's group. Its results lie where its operands do."""
        code = Function(cpu_call.UNIT)
        lanes = processor().lanes
        kind, mask_kind = f"<{lanes} x float>", f"<{lanes} x i1>"
        groups = code.load("i64", "%sizes")
        member, group = (code(f"{op} i64 %unit, {groups}") for op in ("udiv", "urem"))
        length = code.load("i64", "%sizes", code.add(group, 1))
        inputs = code.allocate(f"[{numbers + self.arity} x {kind}]")
        outputs = code.allocate(f"[{self.arity - 1} x {kind}]")
        own = code.at(f"[{numbers} x float]", code.load("ptr", "%buffers"), member)
        for index in range(numbers):
            number = code.load("float", own, index)
            code.store(kind, code.spread("float", number, lanes), inputs, index)
        buffers = code.at(f"[{self.arity} x ptr]", "%buffers", group)
        arrays = [code.load("ptr", buffers, 1 + index) for index in range(self.arity)]
        start = code.multiply(member, length)
        stop = code.add(start, length)
        with code.range(start, stop, lanes) as first:
            mask = code(f"call {mask_kind} @llvm.get.active.lane.mask(i64 {first}, i64 {stop})")
            addresses = [code.at("float", array, first) for array in arrays]
            places = [f"ptr {address}, i32 4, {mask_kind} {mask}" for address in addresses]
            for index, place in enumerate(places):
                value = code(f"call {kind} @llvm.masked.load({place}, {kind} zeroinitializer)")
                code.store(kind, value, inputs, numbers + index)
            code.do(f"call void @lanes(ptr {inputs}, ptr {outputs}) alwaysinline")
            for index, place in enumerate(places[:-1]):
                value = code.load(kind, outputs, index)
                code.do(f"call void @llvm.masked.store({kind} {value}, {place})")
        return str(code) + simd.vectorize("lanes", *unroll(traced), lanes)
