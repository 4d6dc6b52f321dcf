"""Each primitive's translation gives in onnxruntime what JAX gives."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from jax import lax
from numpy.testing import assert_allclose

from costa_jax import InputError
from costa_jax.deploy.onnx_graph import to_onnx

INF, NAN = np.inf, np.nan
X = np.float32([[0.5, -2.5, 1e-9, 3], [1.5, 1.5, -0.25, 0], [-7, 2.5, 2.5, 0.75]])
ODD = np.float32([[-INF, -INF, -INF, -INF], [1, NAN, INF, NAN], [0, INF, -INF, -1]])
N = np.int32([[2, -1, 0, 7], [-5, 1, 1, 3], [0, 2, -3, 1]])  # Some are no index of these arrays.
INPUTS = {"x": X, "odd": ODD, "n": N, "b": N > 0}


def countdown(x, n):
    return lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * 2 + x), (0, x))


def running(x, reverse):
    return lax.scan(lambda total, row: (total * 2 + row, total + x[0]), x[1], x, reverse=reverse)


CASES = {
    "comparisons": lambda x, odd, n, b: [
        compare(left, right)
        for compare in (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge)
        for left, right in ((x, odd), (odd, odd), (n, n[::-1]), (b, b[::-1]))
    ],
    "logic": lambda x, odd, n, b: [
        *(
            f(y, y[::-1])
            for f in (lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor)
            for y in (b, n)
        ),
        *(~b, ~n, jnp.maximum(b, b[::-1]), jnp.minimum(b, b[::-1]), jnp.isfinite(odd)),
    ],
    "arithmetic": lambda x, odd, n, b: [
        *(f(y) for f in (jnp.abs, jnp.sign, jnp.square, jnp.negative) for y in (x, n)),
        *(f(x) for f in (jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.sin, jnp.cos, jnp.exp2)),
        *(lax.erf(x), lax.erfc(x), lax.rsqrt(abs(x)), abs(x) ** x, x**3, n**2, x.astype(int)),
        *(jnp.maximum(odd, x), jnp.minimum(x, odd), lax.clamp(-1.0, x, 1.0), jnp.tanh(odd)),
        *(jax.nn.sigmoid(odd), jax.nn.softplus(x), x.astype(bool)),
    ],
    "small numbers": lambda x, odd, n, b: [
        *(f(x) / jnp.where(x == 0, 1, x) for f in (jnp.log1p, jnp.expm1)),
        *(f(odd) for f in (jnp.log1p, jnp.expm1)),
    ],
    "division": lambda x, odd, n, b: [
        f(y, y[::-1]) for f in (lax.div, lax.rem, jnp.floor_divide, jnp.remainder) for y in (x, n)
    ],
    "reductions": lambda x, odd, n, b: [
        *(f(y, axis=1) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min) for y in (x, n, b)),
        *(f(b, axis=axis) for f in (jnp.any, jnp.all) for axis in (0, None, ())),
        *(odd[::2].max(1), odd[::2].min(1), jax.nn.logsumexp(x, 0), n @ n.T),
    ],
    "extremes": lambda x, odd, n, b: [
        f(y, axis) for f in (jnp.argmax, jnp.argmin) for y in (x, odd, n, b) for axis in (1, None)
    ],
    "running totals": lambda x, odd, n, b: [
        *(lax.cumsum(y, 1, reverse) for y in (x, n) for reverse in (False, True)),
        *(lax.cumprod(x, 0), lax.cummax(x, 1, reverse=True), lax.cummin(n, 1)),
    ],
    "sorting": lambda x, odd, n, b: [
        *(jnp.argsort(y, axis) for y in (x, odd, n, b) for axis in (0, 1)),
        *(jnp.sort(odd), jnp.lexsort((x, b)), lax.top_k(x, 3), jnp.median(x)),
    ],
    "shapes": lambda x, odd, n, b: [
        *(x[1:, ::2], b[::-1, ::-1], jnp.stack([n, -n], 1), jnp.unstack(x, axis=1), jnp.eye(3)),
        *(jnp.tile(x, (2, 1, 2)), lax.reshape(x, (2, 6), (1, 0)), jnp.roll(x, 1), x[:0].ravel()),
        *(lax.pad(x, 9.0, [(1, -1, 0), (0, 2, 1)]), lax.broadcasted_iota(float, (2, 3, 4), 1)),
    ],
    "gathering": lambda x, odd, n, b: [
        *(x[n], x[:, n[0]], b[n[0], n[1]], x[n[0, 3]], x[n[2, 1], 1:3], jnp.take(x, n, axis=1)),
        *(jnp.take_along_axis(x, n, 1), jax.vmap(lambda row, i: row[i])(x, n)),
        *(b.at[n].get(mode="fill"), lax.dynamic_slice(x, (n[0, 0], n[1, 1]), (2, 2))),
    ],
    "scattering": lambda x, odd, n, b: [
        *(getattr(y.at[n[1], 1], f)(y[0]) for f in ("add", "max", "min") for y in (x, n)),
        *(x.at[n[0, 0]].multiply(3), b.at[:, n[0, :2]].set(False), b.at[n[1], 0].max(b[0])),
        *(x.at[n[0, 3]].set(9, mode=mode) for mode in ("drop", "clip")),
        jax.vmap(lambda row, i: row.at[i].add(1))(x, n),
        lax.dynamic_update_slice(x, -x[:2, :2], (n[0, 3], n[1, 1])),
    ],
    "choosing": lambda x, odd, n, b: [
        *(jnp.where(b, y, y[::-1]) for y in (odd, n, b)),
        lax.select_n(n % 3, x, -x, odd),
        *(lax.cond(flag, lambda: (x, b), lambda: (-x, ~b)) for flag in (b[0, 0], b[0, 1])),
        lax.switch(n[0, 0], [jnp.sin, jnp.cos, jnp.abs], x),
    ],
    "loops": lambda x, odd, n, b: [
        *(countdown(x, n[0, 0]), countdown(x, n[0, 1]), running(x, False), running(x, True)),
        *(lax.fori_loop(0, 3, lambda i, y: y * i + x, x), lax.map(jnp.sum, x)),
    ],
}


def translated(function, inputs):
    shapes = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in inputs.items()}
    return onnxruntime.InferenceSession(to_onnx(function, shapes, "case").SerializeToString())


def assert_alike(case, inputs, atol):
    def function(*values):
        return {f"out{i}": x for i, x in enumerate(jax.tree.leaves(case(*values)))}

    expected = jax.jit(function)(*inputs.values())
    results = translated(function, inputs).run(list(expected), inputs)
    for (name, theirs), ours in zip(expected.items(), results, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        assert_allclose(ours, theirs, 1e-5 * (ours.dtype.kind == "f"), atol, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_gives_what_jax_gives(case):
    assert_alike(CASES[case], INPUTS, atol=1e-6)


FAR = np.float32([NAN, INF, -INF, 3e9, -3e9, 300, -80, -30, -1.5, 0, 1.4, 1.6, 4, 9])
ENDS = np.int32([-(2**31), 2**31 - 1, 46341, -1, 0, 3])
EDGES = {
    "NaN wins": lambda far, ends, odd: [
        *(f(odd, axis) for f in (jnp.max, jnp.min) for axis in (0, 1, ())),
        *(odd[1].at[::-1].max(odd[2]), odd[2].at[jnp.arange(4)].min(odd[1]), lax.top_k(odd, 3)),
        *(jnp.maximum(far, 0), jnp.minimum(far[0], far), jnp.clip(far, 0, 1)),
    ],
    "casts saturate": lambda far, ends, odd: [
        far.astype(dtype) for dtype in (np.int32, np.uint32, np.int8, np.uint8, bool)
    ],
    "tails": lambda far, ends, odd: [
        *(jax.nn.sigmoid(far), jnp.log(jax.nn.sigmoid(far)), jax.nn.log_sigmoid(far)),
        *(lax.erfc(far), jax.nn.softplus(far)),
    ],
    "integers wrap": lambda far, ends, odd: [
        *(ends[1:].sum(), ends[1:4].prod(), ends**5, lax.div(ends, ends[3]), lax.rem(ends, ends[3]))
    ],
    "other integers": lambda far, ends, odd: [
        [y.sum(), y.max(), y.min(), y.argmax(), jnp.sort(y), jnp.dot(y, y), y.cumsum()]
        for y in map(ends.astype, (np.uint32, np.int8, bool))
    ],
    "scalars and nothing": lambda far, ends, odd: [
        *(jnp.dot(far, far[8]), jnp.dot(far[8], far), jnp.dot(ends[3:], far[8:11])),
        *(lax.slice(far[8], (), ()), lax.dynamic_slice(far[8], (), ()), (far[:0] > 0).any()),
        lax.scan(lambda total, x: (total + x, total), far[8], far[:0]),
    ],
}


@pytest.mark.parametrize("case", EDGES)
def test_so_it_does_at_the_edges(case):
    assert_alike(EDGES[case], {"far": FAR, "ends": ENDS, "odd": ODD}, atol=0)


def test_an_unknown_primitive_is_named():
    with pytest.raises(InputError, match="JAX's lgamma"):
        translated(lambda x: {"y": lax.lgamma(x)}, {"x": X})
