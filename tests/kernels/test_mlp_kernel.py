"""The CPU's kernel for a network, against the same network written out for XLA."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from costa_jax.bench.flops import count_flops
from costa_jax.kernels import machine_code, mlp, mlp_code
from costa_jax.nets.mlp import Mlp

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="it is a CPU's kernel")


def written_out(inputs, weights, activation, activated):
    x = jnp.concatenate(inputs, axis=-1)
    for index, (kernel, bias) in enumerate(zip(weights[::2], weights[1::2], strict=True)):
        x = activation(x @ kernel + bias) if index < activated else x @ kernel + bias
    return x


def drawn(rows, widths, *stack):
    rng = np.random.default_rng(0)
    shapes = [x for pair in pairwise(widths) for x in (pair, pair[1:])]
    weights = [np.float32(rng.normal(0, x[0] ** -0.5, (*stack, *x))) for x in shapes]
    return np.float32(rng.normal(size=(rows, widths[0]))), weights


def assert_alike(transform, *inputs, activation=jax.nn.silu, activated=2):
    def result(apply):
        def net(x, weights):
            return apply([x[:, :2], x[:, 2:]], weights, activation, activated)

        return jax.jit(transform(net))(*inputs)

    found, expected = (jax.tree.leaves(result(apply)) for apply in (mlp.apply, written_out))
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max())


def loss_of(net):
    return lambda *inputs: jnp.sum(jnp.sin(net(*inputs)))


def with_gradients(net):
    return lambda *inputs: (net(*inputs), jax.grad(loss_of(net), (0, 1))(*inputs))


@pytest.mark.parametrize(
    ("rows", "widths", "activation", "activated"),
    [
        (8, (3, 1), jax.nn.relu, 0),
        (13, (1, 17), jnp.tanh, 1),
        (257, (21, 150, 7, 6), jax.nn.silu, 2),
        (4201, (35, 64, 32), jax.nn.relu, 2),
        (300, (29, 72, 1), jnp.tanh, 1),
    ],
)
def test_outputs_and_gradients_at_any_size(rows, widths, activation, activated):
    assert_alike(with_gradients, *drawn(rows, widths), activation=activation, activated=activated)


@pytest.mark.skipif(machine_code.processor().lanes < 8, reason="it has no narrower vectors")
def test_with_the_registers_of_avx2(monkeypatch):
    avx2 = machine_code.processor()._replace(name="x86-64", features="+avx2,+fma")
    for module in (machine_code, mlp_code):
        monkeypatch.setattr(module, "processor", lambda: avx2)
    assert_alike(with_gradients, *drawn(31, (5, 41, 9, 2)))


def along(function):
    return lambda *inputs: jax.jvp(function, inputs, jax.tree.map(jnp.cos, inputs))


TRANSFORMS = {
    "forward mode": along,
    "input alone": lambda net: jax.grad(loss_of(net)),
    "one bias alone": lambda net: (
        lambda x, w: jax.grad(lambda b: loss_of(net)(x, [*w[:3], b, *w[4:]]))(w[3])
    ),
    "forward over reverse": lambda net: along(with_gradients(net)),
    "gradient penalty": lambda net: jax.grad(loss_of(jax.grad(loss_of(net))), (0, 1)),
    "reverse over forward": lambda net: jax.grad(loss_of(lambda *x: along(net)(*x)[1]), (0, 1)),
    "batch of tangents": lambda net: jax.jacfwd(lambda x, w: net(x, w)[0]),
    "batch of cotangents": lambda net: jax.jacrev(lambda x, w: net(x, w)[0], (0, 1)),
    "shared weights": lambda net: with_gradients(
        lambda x, w: jax.vmap(net, (0, None))(jnp.stack([x, 2 * x, -x]), w)
    ),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_every_transformation_works(transform):
    assert_alike(transform, *drawn(9, (3, 20, 7, 2)))


def test_ensembles_of_several_tasks_share_their_input():
    def stacked(net):
        return with_gradients(jax.vmap(jax.vmap(net, (None, 0)), (None, 0)))

    assert_alike(stacked, *drawn(9, (3, 20, 7, 2), 2, 3))


def test_a_nan_stays_in_its_row():
    x, weights = drawn(9, (3, 20, 7, 2))
    x[4, 1] = np.nan
    for activation in (jax.nn.relu, jax.nn.silu, jnp.tanh):
        outputs = mlp.apply([x], weights, activation, 2)
        assert_array_equal(np.isnan(outputs).all(axis=1), np.arange(9) == 4)


def test_a_batch_takes_the_kernel_and_its_work_is_counted():
    net, obs, context = Mlp((64,), 8), np.ones((2, 100, 20), np.float32), np.arange(4.0)
    params = net.init(jax.random.key(0), obs[0, 0], context)
    gradient = jax.jit(jax.grad(loss_of(net.apply))).trace(params, obs, context)
    assert gradient.lower().as_text().count("custom_call @costa_") == 2
    assert count_flops(gradient.jaxpr.jaxpr) == 2 * 200 * (2 * 24 * 64 + 3 * 64 * 8)
    one = net.apply(params, obs[0, 0], context)
    assert_allclose(net.apply(params, obs, context), np.tile(one, (2, 100, 1)), atol=1e-5)
