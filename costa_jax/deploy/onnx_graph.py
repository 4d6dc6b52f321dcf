"""Translating a traced JAX function to ONNX, so that no network or rule is written a second time.

It knows the common primitives on booleans, integers and floats, and one symbolic size: the inputs'
first axis. Those that take several ONNX operators are in `onnx_forms`.
Not jax2onnx: the last version that allows our Orbax fails on the LSTM and attention encoders.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr
from onnx import helper, numpy_helper

from costa_jax.deploy.onnx_forms import FORMS, needs_int32, through_int32
from costa_jax.errors import InputError
from costa_jax.files import MARK

_OPSET = helper.make_opsetid("", 18)
_ELEMENTWISE = {
    "add": "Add",
    "add_any": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "max": "Max",
    "min": "Min",
    "neg": "Neg",
    "abs": "Abs",
    "sign": "Sign",
    "floor": "Floor",
    "ceil": "Ceil",
    "eq": "Equal",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "lt": "Less",
    "le": "LessOrEqual",
    "sin": "Sin",
    "cos": "Cos",
    "erf": "Erf",
    "exp": "Exp",
    "log": "Log",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
    "copy": "Identity",
    "stop_gradient": "Identity",
    "optimization_barrier": "Identity",
}
_LOGICAL = {"and": "And", "or": "Or", "xor": "Xor", "not": "Not"}


def to_onnx(
    function: Callable[..., Mapping[str, Any]],
    inputs: Mapping[str, jax.ShapeDtypeStruct],
    title: str,
) -> onnx.ModelProto:
    """The function takes the inputs in their order, and returns its outputs by name."""
    traced, outputs = _trace(function, inputs.values())
    graph = _Graph(next(iter(inputs)))
    results = graph.inline(traced, list(inputs))
    declared = dict(zip(inputs, traced.in_avals, strict=True))
    body = graph.finish(title, declared, results, {name: outputs[name] for name in sorted(outputs)})
    version = helper.find_min_ir_version_for([_OPSET])
    model = helper.make_model(body, opset_imports=[_OPSET], ir_version=version, doc_string=MARK)
    onnx.checker.check_model(model, full_check=True)
    return model


def _trace(function: Callable[..., Any], inputs: Iterable[Any]) -> tuple[core.ClosedJaxpr, Any]:
    traced, outputs = jax.make_jaxpr(function, return_shape=True)(*inputs)
    # Drop dead code: Flax's LSTM and most rules make a random key that they never use.
    used = [True] * len(traced.out_avals)
    return traced.replace(jaxpr=dce_jaxpr(traced.jaxpr, used, instantiate=True)[0]), outputs


class _Graph:
    """An ONNX graph under construction. Each value is a name.

    onnxruntime spends about a microsecond on any node, so none is repeated or left in a loop that
    it does not depend on.
    """

    def __init__(
        self, first_input: str, outer: "_Graph | None" = None, repeats: bool = False
    ) -> None:
        self._names: Iterator[str] = outer._names if outer else map("v{}".format, itertools.count())
        self._first_input = first_input
        self._outer, self._repeats = outer, repeats
        self._nodes: list[onnx.NodeProto] = []
        self._own: set[str] = set()  # The values that it defines.
        self._made: dict[bytes, list[str]] = {}  # The outputs of each node, by what that is.

    def inline(self, traced: core.ClosedJaxpr, arguments: Sequence[str]) -> list[str]:
        jaxpr = traced.jaxpr
        constants = dict(zip(jaxpr.constvars, traced.consts, strict=True))
        values = dict(zip(jaxpr.invars, arguments, strict=True))

        def name(x: Any) -> str:
            dtype = x.aval.dtype
            if isinstance(x, core.Literal):
                return self._constant(x.val, dtype)
            if x not in values:
                values[x] = self._constant(constants[x], dtype)
            return values[x]

        for equation in jaxpr.eqns:
            results = self._translate(equation, list(map(name, equation.invars)))
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(name, jaxpr.outvars))

    def finish(
        self, title: str, inputs: Mapping[str, Any], results: list[str], outputs: Mapping[str, Any]
    ) -> onnx.GraphProto:
        """`inputs` and `outputs` give each name's shape and type."""
        for result, output in zip(results, outputs, strict=True):
            self._nodes.append(helper.make_node("Identity", [result], [output]))
        takes, gives = (list(itertools.starmap(_declare, x.items())) for x in (inputs, outputs))
        return helper.make_graph(self._nodes, title, takes, gives)

    def _translate(self, equation: Any, x: list[str]) -> list[str]:
        params = equation.params
        if not equation.outvars:  # Such as a print.
            return []
        result = equation.outvars[0].aval
        on_booleans = any(operand.aval.dtype == bool for operand in equation.invars[-1:])
        match primitive := equation.primitive.name:
            case "jit" | "closed_call" | "custom_jvp_call" | "custom_vjp_call":
                return self.inline(params.get("jaxpr") or params["call_jaxpr"], x)
            case _ if needs_int32(equation):
                return self._rewrite(through_int32, equation, x)
            case _ if primitive in FORMS:
                return self._rewrite(FORMS[primitive], equation, x)
            case "costa_kernel":
                return self._rewrite(lambda _, *x: params["operation"].plain(*x), equation, x)
            case "onnx":
                options = dict(params["options"])
                return self._add(params["name"], x, len(equation.outvars), **options)
            case "scan":
                return self._scan(equation, x)
            case "cond":
                return self._cond(params["branches"], x[0], x[1:])
            case "while":
                return self._while(equation, x)
            case "iota":
                axis = params["dimension"]
                (count,) = self._add("Squeeze", [self._sizes([result.shape[axis]])])
                zero, one = (self._constant(n, np.int64) for n in (0, 1))
                column = self._sizes([-1] + [1] * (result.ndim - axis - 1))
                x = self._add("Reshape", [*self._add("Range", [zero, count, one]), column])
                return self._add("Expand", [*self._cast(x, result), self._sizes(result.shape)])
            case "slice" | "rev" if not result.ndim or params.get("dimensions") == ():
                return x
            case "slice":
                ends = params["start_indices"], params["limit_indices"], range(result.ndim)
                strides = params["strides"] or [1] * result.ndim
                return self._add("Slice", [x[0], *map(self._sizes, (*ends, strides))])
            case "rev":
                back = [-1] * len(params["dimensions"])
                backwards = back, [-(2**62)] * len(back), params["dimensions"], back
                return self._add("Slice", [*x, *map(self._sizes, backwards)])
            case "tile":
                return self._add("Tile", [*x, self._sizes(params["reps"])])
            case "split":
                x = [*x, self._sizes(params["sizes"])]
                return self._add("Split", x, len(params["sizes"]), axis=params["axis"])
            case "broadcast_in_dim":
                new = set(range(result.ndim)) - set(params["broadcast_dimensions"])
                x = self._add("Unsqueeze", [*x[:1], self._sizes(sorted(new))]) if new else x[:1]
                is_whole = equation.invars[0].aval.size == result.size
                return x if is_whole else self._add("Expand", [*x, self._sizes(result.shape)])
            case "reshape" | "squeeze":
                if params.get("dimensions") and primitive == "reshape":
                    x = self._add("Transpose", x[:1], perm=params["dimensions"])
                return self._add("Reshape", [x[0], self._sizes(result.shape)], allowzero=1)
            case "transpose":
                return self._add("Transpose", x, perm=params["permutation"])
            case "concatenate":
                return self._add("Concat", x, axis=params["dimension"])
            case "dim_as_value":
                return self._cast(self._add("Squeeze", [self._sizes([params["dim"]])]), result)
            case _ if primitive in _LOGICAL:
                return self._add("Bitwise" * (not on_booleans) + _LOGICAL[primitive], x)
            case _ if primitive in _ELEMENTWISE:
                return self._add(_ELEMENTWISE[primitive], x)
        raise InputError(f"cannot export what uses JAX's {primitive}, whose ONNX form we lack")

    def _rewrite(
        self, form: Callable[..., Any], equation: core.JaxprEqn, x: list[str]
    ) -> list[str]:
        operands = (operand.aval for operand in equation.invars)
        return self.inline(_trace(functools.partial(form, equation), operands)[0], x)

    def _scan(self, equation: Any, x: list[str]) -> list[str]:
        """`scan`. Its operands are constants, carries, and sequences that lose an axis inside."""
        traced = equation.params["jaxpr"]
        sequences = _count_longer(equation.invars, traced.in_avals)
        stacked = _count_longer(equation.outvars, traced.out_avals)
        constants = len(x) - sequences - (len(equation.outvars) - stacked)
        if not equation.params["length"]:  # onnxruntime takes no empty sequence.
            ends = [y.aval for y in equation.outvars[len(equation.outvars) - stacked :]]
            empty = [self._constant(np.zeros(y.shape, y.dtype)) for y in ends]
            return [*x[constants : len(x) - sequences], *empty]
        # The body reads its constants from the graph around it.
        body = _Graph(self._first_input, self, repeats=True)
        inputs = body._named(traced.in_avals[constants:])
        results = body.inline(traced, [*x[:constants], *inputs])
        x = x[constants:]
        if not sequences:  # ONNX takes a scan's length from a sequence.
            x.append(self._constant(np.zeros(equation.params["length"], np.int32)))
            inputs |= self._named([np.int32(0)])
            sequences = 1
        step = body.finish("step", inputs, results, self._named(traced.out_avals))
        options = {"body": step, "num_scan_inputs": sequences}
        if equation.params["reverse"]:
            options["scan_input_directions"] = [1] * sequences
            options |= {"scan_output_directions": [1] * stacked} if stacked else {}
        return self._add("Scan", x, len(results), **options)

    def _cond(self, branches: Sequence[core.ClosedJaxpr], which: str, x: list[str]) -> list[str]:
        """`cond`, as a chain of `If`s from the last branch. They read the graph around them."""
        *earlier, last = branches
        if not earlier:
            return self.inline(last, x)
        yes, no = (_Graph(self._first_input, self) for _ in range(2))
        results = {
            "then_branch": (yes, yes.inline(last, x)),
            "else_branch": (no, no._cond(earlier, which, x)),
        }
        options = {
            name: body.finish(name, {}, own, self._named(last.out_avals))
            for name, (body, own) in results.items()
        }
        is_last = self._add("GreaterOrEqual", [which, self._constant(len(earlier), np.int32)])
        return self._add("If", is_last, len(last.out_avals), **options)

    def _while(self, equation: core.JaxprEqn, x: list[str]) -> list[str]:
        """`while`. Its operands are the condition's constants, the body's, and the carries."""
        test = equation.params["cond_jaxpr"]
        step = equation.params["body_jaxpr"]
        carries = len(step.out_avals)
        tested = x[: len(test.in_avals) - carries]
        body = _Graph(self._first_input, self, repeats=True)
        inputs = body._named([np.int64(0), np.True_, *step.out_avals])
        results = body.inline(step, [*x[len(tested) : -carries], *list(inputs)[2:]])
        results = [*body.inline(test, [*tested, *results]), *results]
        turn = body.finish("turn", inputs, results, self._named([np.True_, *step.out_avals]))
        starts = self.inline(test, [*tested, *x[-carries:]])
        return self._add("Loop", ["", *starts, *x[-carries:]], carries, body=turn)

    def _named(self, arrays: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._new_names(len(arrays)), arrays, strict=True))

    def _cast(self, x: list[str], like: Any) -> list[str]:
        return self._add("Cast", x, to=helper.np_dtype_to_tensor_dtype(like.dtype))

    def _sizes(self, sizes: Sequence[Any]) -> str:
        if not any(map(jax.export.is_symbolic_dim, sizes)):
            return self._constant(sizes, np.int64)
        (rows,) = self._add("Shape", [self._first_input], end=1)
        parts = [rows if str(size) == "rows" else self._sizes([int(size)]) for size in sizes]
        return self._add("Concat", parts, axis=0)[0]

    def _constant(self, value: Any, dtype: Any = None) -> str:
        return self._add("Constant", [], value=numpy_helper.from_array(np.array(value, dtype)))[0]

    def _add(self, operator: str, inputs: list[str], count: int = 1, **options: Any) -> list[str]:
        node = helper.make_node(operator, inputs, [], **options)
        home = self if operator in ("If", "Loop", "Scan") else self._home(inputs)
        if (key := node.SerializeToString()) not in home._made:
            home._made[key] = home._new_names(count)
            node.output.extend(home._made[key])
            home._nodes.append(node)
        return list(home._made[key])

    def _home(self, inputs: list[str]) -> "_Graph":
        """The graph outside every loop in which these inputs stay the same."""
        home = graph = self
        while graph._outer and graph._own.isdisjoint(inputs):
            home = graph._outer if graph._repeats else home
            graph = graph._outer
        return home

    def _new_names(self, count: int) -> list[str]:
        names = list(itertools.islice(self._names, count))
        self._own.update(names)
        return names


def _count_longer(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    return sum(x.aval.ndim > y.ndim for x, y in zip(outside, inside, strict=True))


def _declare(name: str, array: Any) -> onnx.ValueInfoProto:
    shape = [size if isinstance(size, int) else str(size) for size in array.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
