import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from costa_jax.optimize import Adam, Trainable, piecewise, scan_epochs


@pytest.mark.parametrize("branch", ["cpu", "default"])
def test_a_piecewise_loss_has_the_value_and_gradient_of_the_whole(branch, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda x, **branches: branches[branch](x))
    inputs = np.random.default_rng(0).normal(size=(5, 4, 3)).astype(np.float32)

    def loss(params, inputs):
        outputs = jnp.tanh(inputs * params["weights"])
        return jnp.mean(outputs**2), outputs.mean(axis=(0, 1))

    def tripled(evaluate):
        def total(params):
            value, extras = evaluate(params, inputs)
            return 3 * value, extras

        return jax.value_and_grad(total, has_aux=True)({"weights": jnp.array([0.5, -1.0, 2.0])})

    chex.assert_trees_all_close(tripled(lambda *x: piecewise(loss, *x)), tripled(loss), atol=1e-6)


@pytest.mark.parametrize(("rows", "minibatches"), [(600, 4), (4800, 4), (4801, 4), (2001, 1)])
def test_every_epoch_shows_every_row(rows, minibatches):
    _, seen = scan_epochs(lambda *x: x, 0, jnp.arange(rows), jax.random.key(0), 2, minibatches)
    for epoch in seen.reshape(2, -1):
        assert set(epoch.tolist()) == set(range(rows))
        assert len(epoch) < rows + minibatches


def test_rows_share_a_batch_by_chance():
    _, seen = scan_epochs(lambda *x: x, 0, jnp.arange(2004), jax.random.key(0), 1000, 4)
    together = (seen == 0).any(axis=1) & (seen == 21).any(axis=1)
    assert together.sum() == pytest.approx(250, abs=50)


@pytest.mark.parametrize("weight_decay", [0.0, 0.3])
@pytest.mark.parametrize("rate", [0.05, lambda step: 0.1 / (1 + step)])
def test_adams_kernel_takes_the_steps_of_optax(rate, weight_decay):
    rng = np.random.default_rng(0)
    shapes = {"kernel": (3, 5, 7), "bias": (3, 16), "scale": (3,)}  # Three members.
    params = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}

    def train(optimizer, params):
        def loss(params):
            return sum(jnp.sum(jnp.sin(3 * x)) for x in params.values()), {}

        model = Trainable.create(params, optimizer)
        return jax.lax.fori_loop(0, 20, lambda _, x: x.descend(loss, optimizer)[0], model)

    ours = jax.jit(jax.vmap(lambda x: train(Adam(rate, 1e-3, weight_decay), x)))
    plain = optax.adamw(rate, eps=1e-3, weight_decay=weight_decay)
    plain = plain if weight_decay else optax.adam(rate, eps=1e-3)
    assert "custom_call @costa_" in ours.lower(params).as_text()
    expected = jax.vmap(lambda x: train(plain, x))(params)
    chex.assert_trees_all_close(ours(params), expected, rtol=1e-4, atol=1e-4)
