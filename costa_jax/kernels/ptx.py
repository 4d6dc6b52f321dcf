"""From a program of scalars to PTX, NVIDIA's assembly language, which its driver compiles."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from costa_jax.kernels.scalars import COMPARISONS, Program, Scalar, Scalars, Scope, UnsupportedError

NAME = "each_row"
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
    if other := {x.dtype.name for x in (*inputs, *outputs)} - {"float32"}:
        raise UnsupportedError(min(other))
    writer = _Writer(program, outputs)
    stores = (f"st.global.f32 [%to+{4 * at}], {writer.name(x)};" for at, x in enumerate(outputs))
    return _KERNEL.format(
        name=NAME,
        registers=2 * len(writer.numbers) + 1,
        input_bytes=4 * len(inputs),
        output_bytes=4 * len(outputs),
        body="\n".join([*writer.lines[program.scope], *stores]),
    )


def _needed(outputs: Scalars) -> set[Scalar]:
    needed = set()
    waiting = list(outputs)
    while waiting:
        scalar = waiting.pop()
        if scalar not in needed and not scalar.is_constant:
            needed.add(scalar)
            waiting += filter(None, (*scalar.args, scalar.control, *scalar.assigned.values()))
    return needed


def _path(scope: Scope) -> list[Scope]:
    return [*_path(scope.parent), scope] if scope.parent else [scope]


def _places(scalars: Scalars, outputs: Scalars, top: Scope) -> dict[Scalar, Scope]:
    """Where to compute each: as deep in branches as all its uses allow, but in no further loop."""
    uses: dict[Scalar, set[Scope]] = defaultdict(set, {x: {top} for x in outputs})
    for scalar in scalars:
        for scope, value in scalar.assigned.items():
            uses[value].add(scope)
    places = {}
    for scalar in reversed(scalars):
        place = scalar.scope
        if not scalar.assigned:
            paths = (_path(scope)[len(_path(place)) :] for scope in uses[scalar])
            for first, *others in zip(*paths, strict=False):
                if first.repeats or any(scope is not first for scope in others):
                    break
                place = first
        places[scalar] = place
        for argument in scalar.args:
            uses[argument].add(place)
    return places


class _Writer:
    def __init__(self, program: Program, outputs: Scalars) -> None:
        needed = _needed(outputs)
        scalars = [x for x in program.scalars if x in needed]
        self.numbers = {scalar: number for number, scalar in enumerate(scalars)}
        self.lines: dict[Scope, list[str]] = defaultdict(list)
        self._variables = defaultdict(list)
        for scalar in scalars:
            self._variables[scalar.control].append(scalar)
        places = _places(scalars, outputs, program.scope)
        for scalar in scalars:
            self.lines[places[scalar]] += self._compute(scalar)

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
        yield from self.lines[scope]
        variables = self._variables[control]
        for x in variables:
            yield f"mov.{_type(x)} {self.name(x, spare=True)}, {self.name(x.assigned[scope])};"
        for x in variables:
            yield f"mov.{_type(x)} {self.name(x)}, {self.name(x, spare=True)};"


def _type(scalar: Scalar) -> str:
    if scalar.dtype.name not in _TYPES:
        raise UnsupportedError(scalar.dtype.name)
    return _TYPES[scalar.dtype.name]
