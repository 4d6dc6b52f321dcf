import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from costa_jax.optimize import piecewise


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
