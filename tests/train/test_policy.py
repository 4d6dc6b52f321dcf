"""A restored run's policy is a pure function."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import costa_jax

OBS = np.random.default_rng(0).normal(0, 0.01, (16, 20)).astype(np.float32)


@pytest.fixture(scope="module")
def run(smoke_job):
    return costa_jax.load_run(smoke_job / "run")


def test_it_acts_as_the_adapter_does_under_jit_and_vmap(run):
    adapter = costa_jax.Adapter(run)
    actions = jax.jit(jax.vmap(lambda obs: run.policy(obs, **adapter.choice)))(OBS)
    assert_allclose(actions, [adapter.act(obs) for obs in OBS], atol=1e-5)
    as_argument = jax.jit(lambda policy: policy(OBS, adapter.choice["context"]))(run.policy)
    assert_allclose(as_argument, actions, atol=1e-5)


@pytest.mark.slow
def test_its_gradient_is_the_slope_and_so_is_the_exports(run, tmp_path):
    def total(obs):
        return run.policy(obs, run.contexts[0], 0.0).sum()

    gradient = jax.grad(total)(OBS)
    step = 3e-4 * np.sign(gradient) * np.sqrt(run.state.normalizer.variance)
    assert_allclose((total(OBS + step) - total(OBS - step)) / 2, np.sum(gradient * step), rtol=0.02)

    folder = costa_jax.export_run(run, tmp_path, basis="none", force_unsafe=True)
    exported = jax.export.deserialize(bytearray((folder / "policy.jax").read_bytes()))
    inputs = np.tile(run.contexts[0], (16, 1)), np.zeros(16, np.float32)
    theirs = jax.jit(jax.grad(lambda obs: exported.call(obs, *inputs).sum()))(OBS)
    assert_allclose(theirs, gradient, rtol=1e-3, atol=1e-4)
