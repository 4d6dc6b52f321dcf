import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from costa_jax.config.schema import ContextConfig
from costa_jax.train.context import make_encoder
from tests.toys import transitions

KEY = jax.random.key(0)
STEPS = transitions(*np.random.default_rng(0).normal(size=(2, 6)), cost=[0, 1, 0, 0, 1, 1])


def encoder_and_params(name):
    encoder = make_encoder(ContextConfig(encoder=name, hidden=(8,), size=3))
    return encoder, jax.jit(encoder.init)(KEY, STEPS)


def rows(chosen):
    return jax.tree.map(lambda x: x[np.array(chosen)], STEPS)


@pytest.mark.parametrize("name", ["gated", "lstm", "attention", "mean", "two_level", "gaussian"])
def test_padding_is_ignored_and_order_matters_to_the_lstm_alone(name):
    encoder, params = encoder_and_params(name)
    embed = jax.jit(encoder.apply)
    padded = rows([[[0, 1, 2, 3, 4, 5], [2, 1, 0, 5, 5, 5], [0, 1, 3, 3, 4, 5]]])
    in_order, backwards, another = embed(params, padded, np.tile(np.arange(6) < 3, (1, 3, 1)))[0]
    assert_allclose(in_order, embed(params, rows([0, 1, 2])), atol=1e-6)
    assert np.allclose(in_order, backwards, atol=1e-6) == (name != "lstm")
    assert not np.allclose(in_order, another, atol=1e-4)


def test_pearls_posterior_is_the_product_of_its_transitions_densities():
    encoder, params = encoder_and_params("gaussian")
    factors = encoder.apply(params, rows(np.arange(6)[:, None]), method="posterior")
    grid = np.linspace(-4, 4, 4001)[:, None]
    density = np.exp(-0.5 * ((grid[:, None] - factors.mean) / np.exp(factors.log_std)) ** 2).prod(1)
    density /= density.sum(axis=0)
    mean = np.sum(density * grid, axis=0)
    std = np.sqrt(np.sum(density * (grid - mean) ** 2, axis=0))
    assert_allclose(encoder.apply(params, STEPS), mean, atol=1e-5)
    assert_allclose(encoder.apply(params, STEPS, np.ones(3), method="draw")[0], mean + std, 1e-4)
