"""The JAX primitives that no one ONNX operator matches, as JAX functions of simpler ones.

A form takes a primitive's operands and its equation. `operator` stands for an ONNX node in it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from onnx.helper import np_dtype_to_tensor_dtype

OPERATOR = core.Primitive("onnx")
OPERATOR.multiple_results = True
OPERATOR.def_abstract_eval(lambda *_, results, **__: results)
_SCATTERS = {"scatter": "none"} | {f"scatter-{x}": x for x in ("add", "mul", "min", "max")}


def operator(name: str, like: Sequence[Any], *inputs: Any, **options: Any) -> list[Array]:
    """The outputs of an ONNX node, which have the shapes and types of `like`."""
    results = tuple(jax.core.ShapedArray(x.shape, x.dtype) for x in like)
    return OPERATOR.bind(*inputs, name=name, results=results, options=tuple(options.items()))


def through_integers(equation: Any, *operands: Array) -> Array:
    """For operators that take no booleans. `select_n` keeps its first."""
    kept = int(equation.primitive.name == "select_n")
    numbers = [
        *operands[:kept],
        *(x.astype(int) if x.dtype == bool else x for x in operands[kept:]),
    ]
    return equation.primitive.bind(*numbers, **equation.params).astype(_result(equation).dtype)


def _result(equation: Any) -> Any:
    return equation.outvars[0].aval


def _select(equation: Any, which: Array, *cases: Array) -> Array:
    if which.dtype == bool:
        return operator("Where", [_result(equation)], which, cases[1], cases[0])[0]
    chosen = cases[0]
    for index, case in enumerate(cases[1:], 1):
        chosen = lax.select(which == index, case, chosen)
    return chosen


def _cond(equation: Any, which: Array, *operands: Array) -> list[Array]:
    """Every branch runs."""
    results = [core.jaxpr_as_fun(branch)(*operands) for branch in equation.params["branches"]]
    return [lax.select_n(which, *cases) for cases in zip(*results, strict=True)]


def _divide(equation: Any, x: Array, y: Array) -> Array:
    """`div` and `rem`. Dividing an integer by 0 stops onnxruntime, and XLA goes on."""
    is_div = equation.primitive.name == "div"
    name, options = ("Div", {}) if is_div else ("Mod", {"fmod": 1})
    apply = functools.partial(operator, name, [_result(equation)], x, **options)
    if jnp.issubdtype(x.dtype, jnp.floating):
        return apply(y)[0]
    return jnp.where(y == 0, -1 if is_div else x, apply(jnp.where(y == 0, 1, y))[0])


def _extreme_index(equation: Any, x: Array) -> Array:
    """`argmax` and `argmin`. In JAX the first NaN wins."""
    (axis,) = equation.params["axes"]
    result = _result(equation)

    def find(name: str, values: Array) -> Array:
        (wide,) = operator(name, [result], values, axis=axis, keepdims=0)
        return _cast(wide, np.int32).astype(result.dtype)

    index = find("ArgMax" if equation.primitive.name == "argmax" else "ArgMin", x)
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return index
    return jnp.where(jnp.isnan(x).any(axis), find("ArgMax", jnp.isnan(x).astype(int)), index)


def _cast(x: Array, dtype: Any) -> Array:
    """To or from ONNX's 64-bit indices, which JAX takes for 32-bit ones."""
    to = np_dtype_to_tensor_dtype(np.dtype(dtype))
    return operator("Cast", [jax.ShapeDtypeStruct(x.shape, np.int32)], x, to=to)[0]


def _order(key: Array, axis: int, count: int, largest: bool) -> Array:
    """Where the `count` least or largest are. Of equal ones, the first comes first."""
    shape = (*key.shape[:axis], count, *key.shape[axis + 1 :])
    like = [jax.ShapeDtypeStruct(shape, dtype) for dtype in (key.dtype, np.int32)]
    k = _cast(jnp.int32([count]), np.int64)
    return _cast(operator("TopK", like, key, k, axis=axis, largest=int(largest))[1], np.int32)


def _along(x: Array, order: Array, axis: int) -> Array:
    like = jax.ShapeDtypeStruct(order.shape, x.dtype)
    return operator("GatherElements", [like], x, order, axis=axis)[0]


def _sort(equation: Any, *operands: Array) -> Sequence[Array]:
    """A stable sort by each key, from the last. NaN goes to the end."""
    axis = equation.params["dimension"]
    for index in reversed(range(equation.params["num_keys"])):
        is_float = jnp.issubdtype(operands[index].dtype, jnp.floating)
        for read in (_nan_as_zero, jnp.isnan) if is_float else (jnp.asarray,):
            key = read(operands[index])
            key = key.astype(int) if key.dtype == bool else key
            order = _order(key, axis, key.shape[axis], largest=False)
            operands = tuple(_along(x, order, axis) for x in operands)
    return operands


def _nan_as_zero(x: Array) -> Array:
    return jnp.where(jnp.isnan(x), 0, x)


def _top_k(equation: Any, x: Array) -> list[Array]:
    axis = equation.params.get("axis", -1) % x.ndim
    order = _order(x, axis, equation.params["k"], largest=True)
    return [_along(x, order, axis), order]


def _positions(
    shape: Sequence[int], starts: Array, picked: Sequence[int], dimensions: Sequence[Any]
) -> tuple[Array, Array]:
    """Where a gather or scatter finds each element in its flattened operand of that `shape`.

    Windows are moved inside the operand, and the second array says which already were. Both have
    the shape that is `picked`. The two kinds of dimension numbers have the same order.
    """
    window_axes, dropped, indexed, batched, batched_starts = map(list, dimensions)
    start_axes = [axis for axis in range(len(picked)) if axis not in window_axes]
    own_axes = [axis for axis in range(len(shape)) if axis not in dropped + batched]
    runs_along = dict(zip(own_axes, window_axes, strict=True))
    runs_along |= {x: start_axes[y] for x, y in zip(batched, batched_starts, strict=True)}
    flat = jnp.zeros(picked, int)
    inside = jnp.ones(picked, bool)
    for axis, size in enumerate(shape):
        flat *= size
        if axis in runs_along:
            flat += lax.broadcasted_iota(int, picked, runs_along[axis])
        if axis in indexed:
            start = lax.index_in_dim(starts, indexed.index(axis), -1, keepdims=False)
            start = lax.broadcast_in_dim(start.astype(int), picked, start_axes)
            moved = jnp.clip(start, 0, size - (picked[runs_along[axis]] if axis in own_axes else 1))
            flat += moved
            inside &= moved == start
    return flat, inside


def _flattened(x: Array) -> Array:
    """`ravel` would spell out the size, which may be a multiple of the symbolic one."""
    return operator("Flatten", [jax.ShapeDtypeStruct((1, x.size), x.dtype)], x, axis=0)[0]


def _take(operand: Array, flat: Array) -> Array:
    like = jax.ShapeDtypeStruct((1, *flat.shape), operand.dtype)
    return operator("Gather", [like], _flattened(operand), flat, axis=1)[0].reshape(flat.shape)


def _put(operand: Array, flat: Array, updates: Array, reduction: str) -> Array:
    """Updates at the position past the end are dropped."""
    if operand.dtype == bool:
        return _put(operand.astype(int), flat, updates.astype(int), reduction) > 0
    padded = jnp.append(operand.ravel(), np.zeros(1, operand.dtype))
    inputs = padded, flat.ravel(), updates.ravel()
    (result,) = operator("ScatterElements", [padded], *inputs, reduction=reduction)
    return lax.slice(result, [0], [operand.size]).reshape(operand.shape)


def _gather(equation: Any, operand: Array, starts: Array) -> Array:
    params = equation.params
    shape = _result(equation).shape
    flat, inside = _positions(operand.shape, starts, shape, params["dimension_numbers"])
    if params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return _take(operand, flat)
    return jnp.where(inside, _take(operand, flat), np.array(params["fill_value"], operand.dtype))


def _scatter(equation: Any, operand: Array, starts: Array, updates: Array) -> Array:
    params = equation.params
    flat, inside = _positions(operand.shape, starts, updates.shape, params["dimension_numbers"])
    if params["mode"] != lax.GatherScatterMode.CLIP:
        flat = jnp.where(inside, flat, operand.size)
    return _put(operand, flat, updates, _SCATTERS[equation.primitive.name.replace("_", "-")])


def _window(operand: Array, starts: Sequence[Array], shape: Sequence[int]) -> Array:
    axes = range(operand.ndim)
    return _positions(operand.shape, jnp.stack(starts), shape, (axes, (), axes, (), ()))[0]


def _pad(equation: Any, x: Array, value: Array) -> Array:
    shape = _result(equation).shape
    config = equation.params["padding_config"]
    # XLA pads the elements' numbers, which shows where each goes.
    with jax.ensure_compile_time_eval():
        source = lax.pad(np.arange(x.size).reshape(x.shape), x.size, config)
    return _take(jnp.append(x.ravel(), value), jnp.reshape(source, shape))


def _cumsum(equation: Any, x: Array) -> Array:
    axis = np.int32(equation.params["axis"])
    return operator("CumSum", [x], x, axis, reverse=int(equation.params["reverse"]))[0]


def _running(combine: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda e, x: lax.associative_scan(combine, x, e.params["reverse"], e.params["axis"])


def _log1p(_: Any, x: Array) -> Array:
    """Dividing by what `1 + x` really added undoes its rounding."""
    added = (1 + x) - 1
    corrected = jnp.log(1 + x) * (x / added)
    return jnp.where(added == 0, x, jnp.where(x == jnp.inf, x, corrected))


def _round(equation: Any, x: Array) -> Array:
    (to_even,) = operator("Round", [x], x)
    if equation.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
        return to_even
    return jnp.where(abs(to_even - x) == 0.5, x + jnp.sign(x) / 2, to_even)


FORMS: dict[str, Callable[..., Any]] = {
    "ne": lambda _, x, y: ~(x == y),
    "is_finite": lambda _, x: abs(x) < jnp.inf,
    "square": lambda _, x: x * x,
    "rsqrt": lambda _, x: 1 / jnp.sqrt(x),
    "log1p": _log1p,
    "expm1": lambda _, x: jnp.tanh(x / 2) * (jnp.exp(x) + 1),
    "exp2": lambda _, x: jnp.exp(x * np.log(2)),
    "erfc": lambda _, x: 1 - lax.erf(x),
    "round": _round,
    "clamp": lambda _, low, x, high: jnp.minimum(jnp.maximum(low, x), high),
    "div": _divide,
    "rem": _divide,
    "select_n": _select,
    "cond": _cond,
    "reduce_or": lambda e, x: x.astype(int).sum(e.params["axes"]) > 0,
    "reduce_and": lambda e, x: ~jnp.any(~x, e.params["axes"]),
    "argmax": _extreme_index,
    "argmin": _extreme_index,
    "cumsum": _cumsum,
    "cumprod": _running(jnp.multiply),
    "cummax": _running(jnp.maximum),
    "cummin": _running(jnp.minimum),
    "sort": _sort,
    "top_k": _top_k,
    "gather": _gather,
    **{name.replace("-", x): _scatter for name in _SCATTERS for x in "-_"},
    "dynamic_slice": lambda e, x, *starts: _take(x, _window(x, starts, _result(e).shape)),
    "dynamic_update_slice": lambda _, x, new, *at: _put(x, _window(x, at, new.shape), new, "none"),
    "pad": _pad,
    "stack": lambda e, *parts: jnp.concatenate(
        [jnp.expand_dims(x, e.params["axis"]) for x in parts], e.params["axis"]
    ),
    "unstack": lambda e, x: [
        lax.index_in_dim(x, i, e.params["axis"], keepdims=False) for i in range(len(e.outvars))
    ],
}
