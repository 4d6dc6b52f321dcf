import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from costa_jax.optimize import piecewise, scan_epochs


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
