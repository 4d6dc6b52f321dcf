"""The JAX primitives that no one ONNX operator matches, as JAX functions of simpler ones.

A form takes a primitive's operands and its equation. `operator` stands for an ONNX node in it.
"""

import functools
import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from jax.typing import DTypeLike
from onnx.helper import np_dtype_to_tensor_dtype

OPERATOR = core.Primitive("onnx")
OPERATOR.multiple_results = True
OPERATOR.def_abstract_eval(lambda *_, results, **__: results)
_SCATTERS = {"scatter": "none"} | {f"scatter-{x}": x for x in ("add", "mul", "min", "max")}
_NARROW = (bool, np.int8, np.uint8, np.int16, np.uint16)
_WRAPPING = {"neg", "cumsum", "reduce_sum", "select_n"}
_COMPARING = {"max", "min", "gt", "ge", "lt", "le"}
_PRODUCTS = {"a,ac->c", "ab,bd->ad", "abc,acf->abf"}  # MatMul is several times as quick as Einsum.
_TOP_BIT = np.uint32(2**31)


def operator(name: str, like: Sequence[Any], *inputs: Any, **options: Any) -> list[Array]:
    """The outputs of an ONNX node, which have the shapes and types of `like`."""
    results = tuple(jax.core.ShapedArray(x.shape, x.dtype) for x in like)
    return OPERATOR.bind(*inputs, name=name, results=results, options=tuple(options.items()))


def needs_int32(equation: Any) -> bool:
    """Whether ONNX or onnxruntime lacks the operator for the type of its last operand."""
    name = equation.primitive.name
    dtype = equation.invars[-1].aval.dtype if equation.invars else np.float32
    if dtype == np.uint32:  # As an int32, it overflows in the same way but compares differently.
        return name in _WRAPPING
    return dtype in _NARROW and name in _WRAPPING | _COMPARING


def through_int32(equation: core.JaxprEqn, *operands: Array) -> Array:
    """Apply the primitive in int32, and cast back. `select_n`'s predicate is not cast."""
    kept = int(equation.primitive.name == "select_n")
    numbers = [*operands[:kept], *(x.astype(np.int32) for x in operands[kept:])]
    return equation.primitive.bind(*numbers, **equation.params).astype(_result(equation).dtype)


def _result(equation: core.JaxprEqn) -> Any:
    return equation.outvars[0].aval


def _select(equation: core.JaxprEqn, which: Array, *cases: Array) -> Array:
    if which.dtype == bool:
        return operator("Where", [_result(equation)], which, cases[1], cases[0])[0]
    chosen = cases[0]
    for index, case in enumerate(cases[1:], 1):
        chosen = lax.select(which == index, case, chosen)
    return chosen


def _divide(equation: core.JaxprEqn, x: Array, y: Array) -> Array:
    """`div` and `rem`. Integer division by 0, or overflow, stops onnxruntime but not XLA."""
    is_div = equation.primitive.name == "div"
    name, options = ("Div", {}) if is_div else ("Mod", {"fmod": 1})
    apply = functools.partial(operator, name, [_result(equation)], x, **options)
    if _is_float(x):
        return apply(y)[0]
    stops = (y == 0) | ((x == jnp.iinfo(x.dtype).min) & (y < 0) & (y + 1 == 0))
    return jnp.where(y == 0, ~(x * 0) if is_div else x, apply(jnp.where(stops, 1, y))[0])


def _convert(equation: core.JaxprEqn, x: Array) -> Array:
    """A cast that saturates and maps NaN to 0, as XLA's does. ONNX leaves both undefined."""
    result = _result(equation)
    (cast,) = operator("Cast", [result], x, to=np_dtype_to_tensor_dtype(result.dtype))
    if not (_is_float(x) and jnp.issubdtype(result.dtype, jnp.integer)):
        return cast
    ends = jnp.iinfo(result.dtype)
    x = x.astype(float)
    for beyond, end in ((x <= float(ends.min), ends.min), (x >= float(ends.max), ends.max)):
        cast = jnp.where(beyond, np.array(end, result.dtype), cast)
    return jnp.where(jnp.isnan(x), 0, cast)


def _is_float(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


def _comparable(x: Array) -> Array:
    """Floats or int32, which every operator takes, in the same order."""
    return x if _is_float(x) else (x ^ _TOP_BIT if x.dtype == np.uint32 else x).astype(np.int32)


def _reduce(name: str, x: Array, axes: Sequence[int]) -> Array:
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    like = [jax.ShapeDtypeStruct(shape, x.dtype)]
    wide = _cast(jnp.int32(axes), np.int64)
    return operator(name, like, x, wide, keepdims=0, noop_with_empty_axes=1)[0]


def _extreme(equation: core.JaxprEqn, x: Array) -> Array:
    """`reduce_max` and `reduce_min`, which propagate a NaN that ONNX's would skip."""
    axes = equation.params["axes"]
    name = "ReduceMax" if equation.primitive.name == "reduce_max" else "ReduceMin"
    found = _reduce(name, _comparable(x), axes)
    if _is_float(x):
        total = _reduce("ReduceL1", x, axes)  # NaN only if one of them is.
        return jnp.where(total == total, found, total)
    if x.dtype == np.uint32:
        return found.astype(x.dtype) ^ _TOP_BIT
    if x.dtype == bool:
        return found > 0
    return jnp.clip(found, jnp.iinfo(x.dtype).min, jnp.iinfo(x.dtype).max).astype(x.dtype)


def _sum(equation: core.JaxprEqn, x: Array) -> Array:
    """`reduce_sum`. JAX's integers wrap around on overflow, and onnxruntime's saturate."""
    if _is_float(x):
        return _reduce("ReduceSum", x, equation.params["axes"])
    return _cast(_reduce("ReduceSum", _cast(x, np.int64), equation.params["axes"]), np.int32)


def _product(equation: core.JaxprEqn, x: Array) -> Array:
    """`reduce_prod`, whose integers wrap around as in `_sum`."""
    if _is_float(x) or not x.size:
        return _reduce("ReduceProd", x.astype(float), equation.params["axes"]).astype(x.dtype)
    for axis in sorted(equation.params["axes"], reverse=True):
        x = lax.index_in_dim(lax.cumprod(x, axis), -1, axis, keepdims=False)
    return x


def _power(equation: core.JaxprEqn, x: Array) -> Array:
    """`integer_pow`, whose integers wrap around as in `_sum`."""
    if (y := equation.params["y"]) == 2:
        return x * x
    return x ** float(y) if _is_float(x) else functools.reduce(lax.mul, [x] * y, jnp.ones_like(x))


def _dot(equation: core.JaxprEqn, left: Array, right: Array) -> Array:
    """`dot_general`. The result has the batch axes, then the left's free ones, then the right's."""
    (left_summed, right_summed), (left_batch, right_batch) = equation.params["dimension_numbers"]
    lefts = string.ascii_lowercase[: left.ndim]
    rights = list(string.ascii_lowercase[left.ndim :][: right.ndim])
    for own, other in zip((*left_summed, *left_batch), (*right_summed, *right_batch), strict=True):
        rights[other] = lefts[own]
    free = [axis for axis in (*lefts, *rights) if (axis in lefts) != (axis in rights)]
    formula = f"{lefts},{''.join(rights)}->{''.join([*(lefts[x] for x in left_batch), *free])}"

    result = _result(equation)
    like = jax.ShapeDtypeStruct(result.shape, result.dtype if _is_float(result) else np.int32)
    left, right = left.astype(like.dtype), right.astype(like.dtype)
    if not (left.ndim and right.ndim):
        return (left * right).astype(result.dtype)
    if formula in _PRODUCTS and _is_float(result):
        return operator("MatMul", [like], left, right)[0]
    return operator("Einsum", [like], left, right, equation=formula)[0].astype(result.dtype)


def _extreme_index(equation: core.JaxprEqn, x: Array) -> Array:
    """`argmax` and `argmin`. In JAX the first NaN wins."""
    (axis,) = equation.params["axes"]
    result = _result(equation)

    def find(name: str, values: Array) -> Array:
        (wide,) = operator(name, [result], values, axis=axis, keepdims=0)
        return _cast(wide, np.int32).astype(result.dtype)

    index = find("ArgMax" if equation.primitive.name == "argmax" else "ArgMin", _comparable(x))
    if not _is_float(x):
        return index
    return jnp.where(jnp.isnan(x).any(axis), find("ArgMax", jnp.isnan(x).astype(int)), index)


def _cast(x: Array, dtype: DTypeLike) -> Array:
    """Cast to or from ONNX's 64-bit indices, which JAX traces as 32-bit ones."""
    to = np_dtype_to_tensor_dtype(np.dtype(dtype))
    return operator("Cast", [jax.ShapeDtypeStruct(x.shape, np.int32)], x, to=to)[0]


def _order(key: Array, axis: int, count: int, largest: bool) -> Array:
    """The indices of the `count` least or largest values. Ties keep their order."""
    key = _comparable(key)
    shape = (*key.shape[:axis], count, *key.shape[axis + 1 :])
    like = [jax.ShapeDtypeStruct(shape, dtype) for dtype in (key.dtype, np.int32)]
    k = _cast(jnp.int32([count]), np.int64)
    return _cast(operator("TopK", like, key, k, axis=axis, largest=int(largest))[1], np.int32)


def _along(x: Array, order: Array, axis: int) -> Array:
    like = jax.ShapeDtypeStruct(order.shape, x.dtype)
    return operator("GatherElements", [like], x, order, axis=axis)[0]


def _sort(equation: core.JaxprEqn, *operands: Array) -> Sequence[Array]:
    """A stable sort by each key, from the last. NaN goes to the end."""
    axis = equation.params["dimension"]
    for index in reversed(range(equation.params["num_keys"])):
        for read in (_nan_as_zero, jnp.isnan) if _is_float(operands[index]) else (jnp.asarray,):
            key = read(operands[index])
            order = _order(key, axis, key.shape[axis], largest=False)
            operands = tuple(_along(x, order, axis) for x in operands)
    return operands


def _nan_as_zero(x: Array) -> Array:
    return jnp.where(jnp.isnan(x), 0, x)


def _top_k(equation: core.JaxprEqn, x: Array) -> list[Array]:
    """`top_k`, in which NaN is the largest."""
    axis = equation.params.get("axis", -1) % x.ndim
    key = x
    if _is_float(x):
        key = jnp.where(jnp.isnan(x), jnp.inf, jnp.minimum(x, jnp.finfo(x.dtype).max))
    order = _order(key, axis, equation.params["k"], largest=True)
    return [_along(x, order, axis), order]


def _positions(
    shape: Sequence[int], starts: Array, picked: Sequence[int], dimensions: Sequence[Sequence[int]]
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
    """Flatten to [1, size]. `ravel` would need the size, which may be symbolic."""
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


def _gather(equation: core.JaxprEqn, operand: Array, starts: Array) -> Array:
    params = equation.params
    shape = _result(equation).shape
    flat, inside = _positions(operand.shape, starts, shape, params["dimension_numbers"])
    if params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:
        return _take(operand, flat)
    return jnp.where(inside, _take(operand, flat), np.array(params["fill_value"], operand.dtype))


def _scatter(equation: core.JaxprEqn, operand: Array, starts: Array, updates: Array) -> Array:
    params = equation.params
    flat, inside = _positions(operand.shape, starts, updates.shape, params["dimension_numbers"])
    if params["mode"] != lax.GatherScatterMode.CLIP:
        flat = jnp.where(inside, flat, operand.size)
    reduction = _SCATTERS[equation.primitive.name.replace("_", "-")]
    result = _put(operand, flat, updates, reduction)
    if reduction not in ("min", "max") or not _is_float(operand):
        return result
    total = _put(abs(operand), flat, abs(updates), "add")  # As in `_extreme`.
    return jnp.where(total == total, result, total)


def _window(operand: Array, starts: Sequence[Array], shape: Sequence[int]) -> Array:
    axes = range(operand.ndim)
    return _positions(operand.shape, jnp.array(starts, int), shape, (axes, (), axes, (), ()))[0]


def _pad(equation: core.JaxprEqn, x: Array, value: Array) -> Array:
    shape = _result(equation).shape
    config = equation.params["padding_config"]
    # XLA pads the elements' numbers, which shows where each goes.
    with jax.ensure_compile_time_eval():
        source = lax.pad(np.arange(x.size).reshape(x.shape), x.size, config)
    return _take(jnp.append(x.ravel(), value), jnp.reshape(source, shape))


def _cumsum(equation: core.JaxprEqn, x: Array) -> Array:
    axis = np.int32(equation.params["axis"])
    return operator("CumSum", [x], x, axis, reverse=int(equation.params["reverse"]))[0]


def _running(combine: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda e, x: lax.associative_scan(combine, x, e.params["reverse"], e.params["axis"])


def _log1p(_: core.JaxprEqn, x: Array) -> Array:
    """Dividing by what `1 + x` really added undoes its rounding."""
    added = (1 + x) - 1
    corrected = jnp.log(1 + x) * (x / added)
    return jnp.where(added == 0, x, jnp.where(x == jnp.inf, x, corrected))


def _erfc(_: core.JaxprEqn, x: Array) -> Array:
    """`1 - erf` rounds the tail to 0, so there it is Laplace's continued fraction."""
    fraction = x
    for term in range(16, 0, -1):
        fraction = x + term / 2 / fraction
    return jnp.where(x > 1.5, jnp.exp(-x * x) / (np.pi**0.5 * fraction), 1 - lax.erf(x))


def _round(equation: core.JaxprEqn, x: Array) -> Array:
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
    "exp2": lambda _, x: jnp.exp(x * float(np.log(2))),
    "erfc": _erfc,
    "logistic": lambda _, x: 1 / (1 + jnp.exp(-x)),  # onnxruntime's own is 0 from -18 down.
    "pow": lambda e, x, y: operator("Pow", [_result(e)], x, y.astype(x.dtype)),
    "integer_pow": _power,
    "convert_element_type": _convert,
    "dot_general": _dot,
    "reduce_sum": _sum,
    "reduce_prod": _product,
    "reduce_max": _extreme,
    "reduce_min": _extreme,
    "round": _round,
    "clamp": lambda _, low, x, high: jnp.minimum(jnp.maximum(low, x), high),
    "div": _divide,
    "rem": _divide,
    "select_n": _select,
    "reduce_or": lambda e, x: _reduce("ReduceMax", x.astype(int), e.params["axes"]) > 0,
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
