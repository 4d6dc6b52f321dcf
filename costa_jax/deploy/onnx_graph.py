"""Translating a traced JAX function to ONNX, so that no network is written a second time.

It knows the primitives that our networks use, and one symbolic size: the inputs' first axis.
Not jax2onnx: the last version that allows our Orbax fails on the LSTM and attention encoders.
"""

import itertools
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr
from onnx import helper, numpy_helper

from costa_jax.errors import InputError

_OPSET = helper.make_opsetid("", 18)
_ELEMENTWISE = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "max": "Max",
    "min": "Min",
    "neg": "Neg",
    "gt": "Greater",
    "exp": "Exp",
    "log": "Log",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
    "logistic": "Sigmoid",
    "copy": "Identity",
    "stop_gradient": "Identity",
    "optimization_barrier": "Identity",
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax"}


def to_onnx(
    function: Callable[..., Any], inputs: Mapping[str, jax.ShapeDtypeStruct], output: str
) -> onnx.ModelProto:
    traced = jax.make_jaxpr(function)(*inputs.values())
    # Flax makes a random key for an LSTM's first state, and does not use it.
    traced = traced.replace(jaxpr=dce_jaxpr(traced.jaxpr, [True], instantiate=True)[0])
    graph = _Graph(map("v{}".format, itertools.count()), next(iter(inputs)))
    results = graph.inline(traced, list(inputs))
    body = graph.finish(function.__name__, traced, list(inputs), results, [output])
    version = helper.find_min_ir_version_for([_OPSET])
    model = helper.make_model(body, opset_imports=[_OPSET], ir_version=version)
    onnx.checker.check_model(model, full_check=True)
    return model


class _Graph:
    """Values are known by their names."""

    def __init__(self, names: Iterator[str], first_input: str) -> None:
        self._names = names
        self._first_input = first_input
        self._nodes: list[onnx.NodeProto] = []

    def inline(self, traced: core.ClosedJaxpr, arguments: Sequence[str]) -> list[str]:
        jaxpr = traced.jaxpr
        given = [*map(self._constant, traced.consts), *arguments]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def name(x: Any) -> str:
            is_literal = isinstance(x, core.Literal)
            return self._constant(x.val, x.aval.dtype) if is_literal else values[x]

        for equation in jaxpr.eqns:
            results = self._translate(equation, list(map(name, equation.invars)))
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(name, jaxpr.outvars))

    def finish(
        self,
        title: str,
        traced: core.ClosedJaxpr,
        inputs: list[str],
        results: list[str],
        outputs: list[str],
    ) -> onnx.GraphProto:
        """`inputs` are the last of the traced function's."""
        for result, output in zip(results, outputs, strict=True):
            self._nodes.append(helper.make_node("Identity", [result], [output]))
        declared = map(_declare, inputs, traced.in_avals[-len(inputs) :])
        return helper.make_graph(
            self._nodes, title, list(declared), list(map(_declare, outputs, traced.out_avals))
        )

    def _translate(self, equation: Any, x: list[str]) -> list[str]:
        params = equation.params
        result = equation.outvars[0].aval
        match primitive := equation.primitive.name:
            case "jit" | "custom_jvp_call" | "custom_vjp_call":
                return self.inline(params.get("jaxpr") or params["call_jaxpr"], x)
            case "scan":
                return self._scan(equation, x)
            case "split":
                x = [*x, self._sizes(params["sizes"])]
                return self._add("Split", x, len(params["sizes"]), axis=params["axis"])
            case "dot_general":
                left, right = (operand.aval.ndim for operand in equation.invars)
                formula = _einsum(left, right, params["dimension_numbers"])
                return self._add("Einsum", x, equation=formula)
            case "broadcast_in_dim":
                new = set(range(result.ndim)) - set(params["broadcast_dimensions"])
                x = self._add("Unsqueeze", [*x[:1], self._sizes(sorted(new))]) if new else x[:1]
                return self._add("Expand", [*x, self._sizes(result.shape)])
            case "reshape" | "squeeze":
                return self._add("Reshape", [x[0], self._sizes(result.shape)])
            case "transpose":
                return self._add("Transpose", x, perm=params["permutation"])
            case "concatenate":
                return self._add("Concat", x, axis=params["dimension"])
            case "convert_element_type":
                return self._add("Cast", x, to=helper.np_dtype_to_tensor_dtype(result.dtype))
            case "select_n":
                return self._add("Where", [x[0], x[2], x[1]])
            case "integer_pow":
                return self._add("Pow", [*x, self._constant(params["y"], result.dtype)])
            case "dim_as_value":
                (size,) = self._add("Squeeze", [self._sizes([params["dim"]])])
                return self._add("Cast", [size], to=helper.np_dtype_to_tensor_dtype(result.dtype))
            case _ if primitive in _REDUCTIONS:
                x = [*x, self._sizes(params["axes"])]
                return self._add(_REDUCTIONS[primitive], x, keepdims=0, noop_with_empty_axes=1)
            case _ if primitive in _ELEMENTWISE:
                return self._add(_ELEMENTWISE[primitive], x)
        raise InputError(
            f"cannot export a model that uses JAX's {primitive}: we lack its ONNX form"
        )

    def _scan(self, equation: Any, x: list[str]) -> list[str]:
        """Its operands are constants, carries and sequences. Only the last lose an axis inside."""
        traced = equation.params["jaxpr"]
        sequences = _count_longer(equation.invars, traced.in_avals)
        carries = len(equation.outvars) - _count_longer(equation.outvars, traced.out_avals)
        constants = x[: -carries - sequences]
        x = x[-carries - sequences :]
        inputs = self._new_names(len(x))
        outputs = self._new_names(len(equation.outvars))
        # The body reads its constants from the graph around it.
        body = _Graph(self._names, self._first_input)
        results = body.inline(traced, [*constants, *inputs])
        step = body.finish("step", traced, inputs, results, outputs)
        return self._add("Scan", x, len(outputs), body=step, num_scan_inputs=sequences)

    def _sizes(self, sizes: Sequence[Any]) -> str:
        if not any(map(jax.export.is_symbolic_dim, sizes)):
            return self._constant(sizes, np.int64)
        (rows,) = self._add("Shape", [self._first_input], end=1)
        parts = [rows if str(size) == "rows" else self._sizes([int(size)]) for size in sizes]
        return self._add("Concat", parts, axis=0)[0]

    def _constant(self, value: Any, dtype: Any = None) -> str:
        return self._add("Constant", [], value=numpy_helper.from_array(np.array(value, dtype)))[0]

    def _add(self, operator: str, inputs: list[str], count: int = 1, **options: Any) -> list[str]:
        outputs = self._new_names(count)
        self._nodes.append(helper.make_node(operator, inputs, outputs, **options))
        return outputs

    def _new_names(self, count: int) -> list[str]:
        return list(itertools.islice(self._names, count))


def _count_longer(outside: Sequence[Any], inside: Sequence[Any]) -> int:
    return sum(x.aval.ndim > y.ndim for x, y in zip(outside, inside, strict=True))


def _declare(name: str, array: Any) -> onnx.ValueInfoProto:
    shape = [size if isinstance(size, int) else str(size) for size in array.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)


def _einsum(left_rank: int, right_rank: int, dimensions: Any) -> str:
    """`dot_general` gives the batch axes, then the left's free ones, then the right's."""
    (left_summed, right_summed), (left_batch, right_batch) = dimensions
    left = string.ascii_lowercase[:left_rank]
    right = list(string.ascii_lowercase[-right_rank:])
    for own, other in zip((*left_summed, *left_batch), (*right_summed, *right_batch), strict=True):
        right[other] = left[own]
    free = [axis for axis in (*left, *right) if (axis in left) != (axis in right)]
    return f"{left},{''.join(right)}->{''.join([*(left[axis] for axis in left_batch), *free])}"
