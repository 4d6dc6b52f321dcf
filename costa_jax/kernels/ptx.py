"""From a program of scalars to PTX, NVIDIA's assembly language, which its driver compiles."""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.kernels.scalars import COMPARISONS, Program, Scalar, Scalars, Scope, UnsupportedError
from costa_jax.kernels.schedule import Schedule

TARGET = "__gpu$xla.gpu.ptx"  # XLA's call for PTX; its attributes are in its kernel_call.cc.
_NAME = "each_row"
_WARP = 32
# A warp's threads wait for one another's branches, so a small batch is spread over many warps.
_ENOUGH_WARPS = 256
_TYPES = {"float32": "f32", "int32": "s32", "bool": "pred"}
_INSTRUCTIONS = {
    **{(op, kind): f"setp.{op}.{kind}" for op in COMPARISONS for kind in ("f32", "s32")},
    **{
        (op, kind): f"{op}.{kind}"
        for op in ("add", "sub", "mul", "neg", "abs", "min", "max")
        for kind in ("f32", "s32")
    },
    **{(op, "pred"): f"{op}.pred" for op in ("and", "or", "not")},
    ("ne", "f32"): "setp.neu.f32",  # True of a NaN.
    ("ne", "pred"): "xor.pred",
    ("in_any_lane", "pred"): "mov.pred",  # A thread branches on its own.
    ("mul", "s32"): "mul.lo.s32",
    ("select", "f32"): "selp.f32",
    ("select", "s32"): "selp.s32",
    ("convert", "s32"): "cvt.rn.f32.s32",
    ("convert", "f32"): "cvt.rzi.s32.f32",
    ("floor", "f32"): "cvt.rmi.f32.f32",
    # Each is within two units of the last place, as XLA's own are.
    ("sqrt", "f32"): "sqrt.approx.ftz.f32",
    ("reciprocal", "f32"): "rcp.approx.ftz.f32",
    ("exp2", "f32"): "ex2.approx.f32",
    ("log2", "f32"): "lg2.approx.f32",
}
_KERNEL = """.version 7.0
.target sm_60
.address_size 64
.visible .entry {name}(.param .u64 inputs, .param .u64 outputs)
.maxntid 32, 1, 1
.minnctapersm 1
{{
.reg .f32 %f32_<{registers}>;
.reg .s32 %s32_<{registers}>;
.reg .pred %pred_<{registers}>;
.reg .u32 %block, %width, %row;
.reg .u64 %from, %to;
mov.u32 %block, %ctaid.x;
mov.u32 %width, %ntid.x;
mov.u32 %row, %tid.x;
mad.lo.u32 %row, %block, %width, %row;
ld.param.u64 %from, [inputs];
ld.param.u64 %to, [outputs];
cvta.to.global.u64 %from, %from;
cvta.to.global.u64 %to, %to;
mad.wide.u32 %from, %row, {input_bytes}, %from;
mad.wide.u32 %to, %row, {output_bytes}, %to;
{body}
ret;
}}
"""


def assemble(program: Program, outputs: Scalars) -> str:
    """A kernel from float32 inputs [thread, input] to float32 outputs [thread, output]."""
    inputs = [x for x in program.scalars if x.op == "input"]
    writer = _Writer(program, outputs)
    stores = (f"st.global.f32 [%to+{4 * at}], {writer.name(x)};" for at, x in enumerate(outputs))
    return _KERNEL.format(
        name=_NAME,
        registers=2 * len(writer.numbers) + 1,
        input_bytes=4 * len(inputs),
        output_bytes=4 * len(outputs),
        body="\n".join([*writer.lines(program.scope), *stores]),
    )


def launch(code: str, table: Array, width: int) -> Array:
    """Run assembled code on inputs [row, input], for outputs [row, width]."""
    rows = len(table)
    threads = min(math.ceil(rows / _ENOUGH_WARPS), _WARP)
    blocks = math.ceil(rows / threads)
    padded = jnp.pad(table, ((0, blocks * threads - rows), (0, 0)), mode="edge")
    sizes = {"grid_x": blocks, "block_x": threads, "shared_mem_bytes": 0}
    sizes |= dict.fromkeys(("grid_y", "grid_z", "block_y", "block_z"), 1)
    call = jax.ffi.ffi_call(TARGET, jax.ShapeDtypeStruct((len(padded), width), jnp.float32))
    attributes = {name: np.int32(size) for name, size in sizes.items()}
    return call(padded, name=_NAME, kernel_type="ptx", kernel_data=code, **attributes)[:rows]


class _Writer:
    def __init__(self, program: Program, outputs: Scalars) -> None:
        self._schedule = Schedule(program, outputs)
        self.numbers = {scalar: number for number, scalar in enumerate(self._schedule.scalars)}

    def lines(self, scope: Scope) -> Iterator[str]:
        for scalar in self._schedule.within[scope]:
            yield from self._compute(scalar)

    def name(self, scalar: Scalar, spare: bool = False) -> str:
        kind = _type(scalar)
        if not scalar.is_constant:
            return f"%{kind}_{self.numbers[scalar] + spare * len(self.numbers)}"
        return f"0f{scalar.value.view(np.uint32):08X}" if kind == "f32" else str(int(scalar.value))

    def _compute(self, scalar: Scalar) -> Iterator[str]:
        operands = [self.name(x) for x in (scalar, *scalar.args)]
        label = f"L{self.numbers[scalar]}"
        match scalar.op, list(scalar.assigned):
            case "input", _:
                yield f"ld.global.f32 {operands[0]}, [%from+{4 * scalar.value}];"
            case "variable", _:
                yield from (f"mov.{_type(x)} {', '.join(operands)};" for x in scalar.args)
            case "branch", [then, otherwise]:
                yield f"@!{operands[1]} bra {label}_else;"
                yield from self._scope(scalar, then)
                yield from (f"bra {label}_end;", f"{label}_else:")
                yield from self._scope(scalar, otherwise)
                yield f"{label}_end:"
            case "loop", [body]:
                yield from (f"{label}:", '.pragma "nounroll";', f"@!{operands[1]} bra {label}_end;")
                yield from self._scope(scalar, body)
                yield from (f"bra {label};", f"{label}_end:")
            case op, _:
                instruction = scalar.args and _INSTRUCTIONS.get((op, _type(scalar.args[0])))
                if not instruction:
                    raise UnsupportedError(op)
                yield f"{instruction} {', '.join(operands)};"

    def _scope(self, control: Scalar, scope: Scope) -> Iterator[str]:
        """Variables are assigned through spares, since one's new value may be another's old one."""
        yield from self.lines(scope)
        variables = self._schedule.variables[control]
        for x in variables:
            yield f"mov.{_type(x)} {self.name(x, spare=True)}, {self.name(x.assigned[scope])};"
        for x in variables:
            yield f"mov.{_type(x)} {self.name(x)}, {self.name(x, spare=True)};"


def _type(scalar: Scalar) -> str:
    if scalar.dtype.name not in _TYPES:
        raise UnsupportedError(scalar.dtype.name)
    return _TYPES[scalar.dtype.name]
