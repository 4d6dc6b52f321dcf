"""Kernels against XLA. An emulator runs them here, and a GPU where there is one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

from costa_jax.kernels import launch, scalars
from costa_jax.kernels.launch import Kernel
from costa_jax.kernels.scalars import UnsupportedError
from tests.kernels.emulator import Emulator

pytestmark = [pytest.mark.accelerator, pytest.mark.usefixtures("kernels")]
ROWS = np.random.default_rng(0).normal(size=(7, 3, 4)).astype(np.float32)
PICKS = np.array([[2, 0], [1, 1], [0, 3]])


def collatz(x):
    def step(carry):
        number, count = carry
        half = jnp.floor(number / 2)
        return lax.cond(2 * half == number, lambda: half, lambda: 3 * number + 1), count + 1

    start = jnp.floor(10 * abs(x[0, 0])) + 1
    return lax.while_loop(lambda carry: carry[0] > 1, step, (start, 0))[1] * 1.0


def scanned(x, **options):
    def swap(carry, row):
        return (carry[1], carry[0] + row * x[0]), (carry[0].sum(), row[:2])

    return lax.scan(swap, (x[1], x[2]), x, **options)


FUNCTIONS = {
    "angles": lambda x: (jnp.sin(20 * x), jnp.cos(20 * x), jnp.arctan2(x, x[::-1, ::-1])),
    "small angles": lambda x: 1e4 * jnp.sin(1e-4 * x),
    "powers": lambda x: (abs(x) ** x, x**-2, x**2.0, jnp.exp(x), jnp.log(x * x), lax.rsqrt(x * x)),
    "choices": lambda x: (
        jnp.where((x > 0) != (x < 1), jnp.sign(x), lax.clamp(-0.2, x, 0.3)),
        lax.select_n((abs(x) * 3).astype(int).clip(0, 2), x, -x, x * x),
        jnp.where(x > 0, x > 1, x < -1) * 1.0,
    ),
    "not finite": lambda x: jnp.isfinite(jnp.sqrt(x)) + 2.0 * jnp.isnan(jnp.sqrt(x)),
    "reductions": lambda x: (x.sum(), x.max(0), x.prod(1), lax.cumsum(x, 1, True), x.cumsum(0)),
    "products": lambda x: (x @ x.T, jnp.einsum("ij,ik->kij", x, x), jnp.cross(x.T, x.T[::-1])),
    "shapes": lambda x: (
        lax.pad(x, 5.0, [(1, -1, 1), (0, 2, 0)]),
        jnp.tile(x[:, ::2], (2, 1)),
        jnp.stack(jnp.split(x, 2, axis=1), -1).reshape(-1),
        lax.dynamic_update_slice(x, lax.dynamic_slice(x, (2, 0), (2, 2)), (0, 3)),
    ),
    "gathers": lambda x: (
        x[:, PICKS],
        jnp.take_along_axis(x, PICKS, 1),
        x.at[PICKS].get(mode="fill", fill_value=7),
        x[jnp.argsort(jnp.array([5, 1, 3]))],
    ),
    "scatters": lambda x: (
        x.at[:, PICKS].add(x[:, :3, None]),
        x.at[PICKS[2]].set(x[1:]),
        jax.vmap(lambda row, at: row.at[at].multiply(3))(x, PICKS),
    ),
    "while": collatz,
    "switch": lambda x: lax.switch(x[0, 0].astype(int) + 1, [jnp.sin, jnp.abs, jnp.square], x),
    "scan": scanned,
    "scan backwards": lambda x: scanned(x, reverse=True),
    "scan unrolled": lambda x: scanned(x, unroll=True),
    "unused": lambda x: (jnp.linalg.cholesky(x @ x.T), x + 1)[1],
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_kernel_computes_what_xla_does(function):
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(jax.vmap(function))(ROWS)
    found = jax.jit(Kernel.of(function, ROWS[0]).__call__)(ROWS)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert ours.shape == theirs.shape
        assert_allclose(ours, theirs, rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize("shape", [(1,), (1031,), (3, 2, 5)])
def test_any_batch_keeps_its_rows_apart(shape):
    rows = np.arange(2 * np.prod(shape), dtype=np.float32).reshape(*shape, 2)
    run = Kernel.of(lambda x: x[0] * x[1], np.float32([0, 0])).__call__
    for _ in shape[1:]:
        run = jax.vmap(run)
    assert_allclose(jax.jit(run)(rows), rows.prod(axis=-1))


def test_zeros_and_branches_not_taken_cost_nothing():
    def work(function, value):
        emulator = Emulator(Kernel.of(function, np.zeros(9, np.float32)).code)
        emulator(np.full((1, 9), value, np.float32))
        return emulator.executed

    def sometimes(x):
        costly = jnp.sin(x).sum()
        return lax.cond(x[0] > 0, lambda: costly, lambda: x[0])

    assert work(lambda x: np.diag(np.arange(9.0)) @ x, 1) == 7
    assert work(sometimes, -1) < 5 < 100 < work(sometimes, 1)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: jnp.linalg.cholesky(x @ x.T), "cholesky"),
        (lambda x: x[x[0, 0].astype(int)], "dynamic_slice"),
        (lambda x: x > 0, "bool"),
        (lambda x: x.astype(jnp.float16).astype(jnp.float32), "float16"),
        (lambda x: jnp.outer(jnp.outer(x, x), x), "more than 1,000 operations"),
    ],
)
def test_what_no_kernel_can_do_is_named(function, cause, monkeypatch):
    monkeypatch.setattr(scalars, "_MOST_SCALARS", 1000)
    with pytest.raises(UnsupportedError, match=cause):
        Kernel.of(function, ROWS[0])


def test_other_devices_and_derivatives_take_the_plain_function(monkeypatch):
    monkeypatch.undo()
    run = Kernel.of(jnp.sin, ROWS[0]).or_else(jnp.sin)
    assert_allclose(jax.jvp(run, (ROWS,), (ROWS,))[1], ROWS * np.cos(ROWS), atol=1e-6)
    traced = jax.jit(run).trace(ROWS)
    for platform in ("cpu", "tpu", "cuda"):
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert (launch.TARGET in text) == (platform == "cuda")
