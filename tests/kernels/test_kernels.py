"""Kernels against XLA. The CPU's run as they are, and the GPU's in an emulator if there is none."""

import subprocess
import sys
import uuid

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from costa_jax.kernels import machine_code, ptx, scalars
from costa_jax.kernels.machine_code import Processor
from costa_jax.kernels.rows import RowFunction
from costa_jax.kernels.scalars import UnsupportedError
from tests.kernels.emulator import Emulator

pytestmark = pytest.mark.accelerator
ON_A_CPU = pytest.mark.skipif(jax.default_backend() != "cpu", reason="it is a CPU's kernel")
ROWS = np.random.default_rng(0).normal(size=(19, 3, 4)).astype(np.float32)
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
    "activations": lambda x: (jnp.tanh(9 * x), jax.nn.sigmoid(99 * x), jnp.exp(-99 * abs(x))),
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


def row_function(function, row):
    shape = jax.ShapeDtypeStruct(row.shape, row.dtype)
    outputs = jax.eval_shape(function, shape)
    return RowFunction(function, jax.vmap(function), (shape,), outputs, uuid.uuid4().bytes)


def kernel_of(function, row, platform="cpu"):
    kernel = row_function(function, row).compile(platform)
    return lambda rows, active=True: kernel(jnp.broadcast_to(active, len(rows)), rows)


@pytest.fixture(params=[pytest.param("cpu", marks=ON_A_CPU), "cuda"])
def platform(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_kernel_computes_what_xla_does(function, platform):
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(jax.vmap(function))(ROWS)
    found = jax.jit(kernel_of(function, ROWS[0], platform))(ROWS)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert ours.shape == theirs.shape
        assert_allclose(ours, theirs, rtol=2e-6, atol=4e-6)


@pytest.mark.parametrize("shape", [(1,), (1031,), (3, 2, 5)])
def test_any_batch_keeps_its_rows_apart(shape, platform):
    rows = np.arange(2 * np.prod(shape), dtype=np.float32).reshape(*shape, 2)
    run = kernel_of(lambda x: x[0] * x[1], np.float32([0, 0]), platform)
    for _ in shape[1:]:
        run = jax.vmap(run)
    assert_allclose(jax.jit(run)(rows), rows.prod(axis=-1))


@ON_A_CPU
def test_idle_rows_are_skipped_and_the_others_keep_their_places():
    rows = np.random.default_rng(0).normal(size=(203, 3, 4)).astype(np.float32)
    run = jax.jit(kernel_of(collatz, rows[0]))
    expected = jax.vmap(collatz)(rows)
    for share in (0, 0.1, 0.9):
        active = np.random.default_rng(1).random(len(rows)) < share
        endless = np.where(active[:, None, None], rows, np.inf)  # Those loops would never end.
        assert_array_equal(run(endless, active), np.where(active, expected, 0))


@ON_A_CPU
@pytest.mark.skipif(machine_code.processor().lanes < 8, reason="it has no narrower vectors")
@pytest.mark.parametrize(("features", "lanes"), [("+avx2,+fma", 8), ("+sse4.2", 4)])
def test_narrower_vectors_give_the_same(features, lanes, monkeypatch):
    narrower = machine_code.processor()._replace(name="x86-64", features=features)
    monkeypatch.setattr(machine_code, "processor", lambda: narrower)
    assert narrower.lanes == lanes
    for function in (collatz, FUNCTIONS["activations"]):
        expected = jax.vmap(function)(ROWS)
        assert_allclose(kernel_of(function, ROWS[0])(ROWS), expected, atol=1e-6)


def test_the_code_for_neon_uses_its_vectors(monkeypatch):
    machine_code.llvm.initialize_all_targets()
    machine_code.llvm.initialize_all_asmprinters()
    arm = Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
    monkeypatch.setattr(machine_code, "processor", lambda: arm)
    compiled = []
    monkeypatch.setattr(machine_code, "load", lambda _, write, __: compiled.append(write()))
    monkeypatch.setattr(jax.ffi, "pycapsule", lambda _: None)
    monkeypatch.setattr(jax.ffi, "register_ffi_target", lambda *_: None)
    kernel_of(lambda x: collatz(x) * x[0, 0] + x[1, 1], ROWS[0])
    assert "fmla\tv" in arm.machine().emit_assembly(machine_code.llvm.parse_assembly(*compiled))


def test_zeros_and_branches_not_taken_cost_nothing():
    def work(function, value):
        code = ptx.assemble(*row_function(function, np.zeros(9, np.float32)).unrolled())
        emulator = Emulator(code)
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
def test_what_no_kernel_can_do_is_named(function, cause, platform, monkeypatch):
    monkeypatch.setattr(scalars, "_MOST_SCALARS", 1000)
    with pytest.raises(UnsupportedError, match=cause):
        kernel_of(function, ROWS[0], platform)


@pytest.mark.parametrize(("own", "call"), [("cpu", "@costa_"), ("cuda", ptx.TARGET)])
def test_other_devices_exports_and_derivatives_take_the_plain_function(own, call):
    run = jax.jit(kernel_of(jnp.sin, ROWS[0], own))
    assert_allclose(jax.jvp(run, (ROWS,), (ROWS,))[1], ROWS * np.cos(ROWS), atol=1e-6)
    for platform in ("cpu", "tpu", "cuda"):
        text = run.trace(ROWS).lower(lowering_platforms=(platform,)).as_text()
        assert (call in text) == (platform == own)
    assert call not in jax.export.export(run, platforms=[own])(ROWS).mlir_module()


SECOND_START = """
import sys
import jax, costa_jax

events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name.split("/")[-1]))
env = costa_jax.make_env(sys.argv[1])
act = lambda obs, time, spent: obs[:, :1] * 0 + 1
play = jax.jit(lambda tasks, keys: costa_jax.rollout(env, act, tasks, keys).returns.sum())
inputs = env.tasks([0, 1]), jax.random.split(jax.random.key(0))
events.clear()
print(float(play(*inputs)), env.backend, "mujoco.mjx" in sys.modules, "cache_hits" in events)
"""
CART = """
from costa_jax import EnvSpec, Robot, Task

task = Task(lambda motion: motion.after.qvel[0], lambda motion: False)
robot = Robot("cart.xml", start_noise=0, substeps=1)
CART = EnvSpec(name="cart", robot=robot, observe=lambda x: x.qvel, tasks=[task] * 2, horizon=2)
"""
CART_MODEL = """<mujoco><option timestep="0.5"/><worldbody><body>
<joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="{}"/>
</body></worldbody><actuator><motor joint="x"/></actuator></mujoco>"""


@ON_A_CPU
@pytest.mark.slow
def test_a_second_start_finds_its_code_on_disk_unless_that_is_damaged_or_stale(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    (tmp_path / "cart.py").write_text(CART)

    def start(mass):
        """The return, the back end, whether MJX was needed, and whether XLA's program was kept."""
        (tmp_path / "cart.xml").write_text(CART_MODEL.format(mass))
        return subprocess.check_output([sys.executable, "-c", SECOND_START, "cart.py"], text=True)

    assert start(mass=1) == "3.0 mjx True False\n"
    assert start(mass=1) == "3.0 mjx False True\n"
    for path in (tmp_path / "kernels").iterdir():
        path.write_bytes(path.read_bytes()[:-99])
    assert start(mass=1) == "3.0 mjx True True\n"
    assert start(mass=2) == "1.5 mjx True False\n"
