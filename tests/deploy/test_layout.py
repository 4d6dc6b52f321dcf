"""Columns' names and an origin reach both adapters and the exported graphs."""

import dataclasses
import json

import jax
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import costa_jax
from costa_jax.adapt.constraint import Stated
from costa_jax.datasets.layout import Layout
from costa_jax.deploy import onboard
from tests.deploy.runs import random_run

NAMES = ["north_m", "arm/angle[0]", "arm/angle[1]", "temp_C", "flow"]
ORIGIN = [5_400_000.0, 0, 0, 0, 0]
LAYOUT = Layout(NAMES, list("abc"), ["north_m", "arm/angle", "temp_C", "flow"], ORIGIN)
NEAR = np.array([0.123, 0.5, -0.5, 1.0, 0.25])  # float32 would round its northing to 0.
OBS = NEAR + ORIGIN


@pytest.fixture(scope="module")
def plain():
    run = random_run({})
    return dataclasses.replace(run, extent=run.extent._replace(obs_range=[[-2] * 5, [2] * 5]))


@pytest.fixture(scope="module")
def run(plain):
    return dataclasses.replace(plain, layout=LAYOUT)


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("export")
    return costa_jax.export_run(run, out, basis="none", force_unsafe=True)


@pytest.mark.parametrize("is_exported", [False, True])
def test_an_adapter_takes_the_logs_own_values_by_name(is_exported, plain, run, folder):
    adapter = onboard.Adapter(folder) if is_exported else costa_jax.Adapter(run)
    action = adapter.act(OBS)
    assert_allclose(action, costa_jax.Adapter(plain).act(NEAR), atol=1e-5)
    by_entry = dict(zip(NAMES[::-1], OBS[::-1], strict=True)) | {"battery": "low"}
    nested = {"flow": 0.25, "temp_C": 1, "arm": {"angle": OBS[1:3]}, "north_m": OBS[0]}
    assert_array_equal(adapter.act(by_entry), action)
    assert_array_equal(adapter.act(nested), action)
    assert not adapter.observe(nested, 0, 0, ended=False)
    assert (adapter.obs_names, adapter.action_names) == LAYOUT[:2]
    with pytest.raises(ValueError, match="obs lacks flow"):
        adapter.act({name: 0 for name in NAMES[:4]})
    with pytest.raises(ValueError, match="north_m is 0, far outside the logs' 5399998 to 5400002"):
        adapter.act(by_entry | {"north_m": 0})


def test_without_names_a_dictionary_is_refused(plain):
    with pytest.raises(costa_jax.InputError, match="no names"):
        costa_jax.Adapter(plain).act({"x": 1})


def test_the_graphs_take_float64_and_refuse_less(plain, folder):
    assert json.loads((folder / "export.json").read_text()).items() >= LAYOUT.document().items()
    adapter = costa_jax.Adapter(plain)
    inputs = {"obs": OBS[None]} | {name: x[None] for name, x in adapter.choice.items()}
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    assert_allclose(session.run(None, inputs)[0][0], adapter.act(NEAR), atol=1e-5)
    with jax.enable_x64():
        portable = jax.export.deserialize(bytearray((folder / "policy.jax").read_bytes()))
        action = portable.call(*inputs.values())[0]
    assert_allclose(action, adapter.act(NEAR), atol=1e-5)
    with pytest.raises(Exception, match="double"):
        session.run(None, inputs | {"obs": np.float32(OBS[None])})


def test_a_stated_constraint_is_in_the_logs_own_values():
    stated = Stated(lambda obs, after: after[0] > 5_400_000.1, tuple(LAYOUT.obs_origin))
    steps = np.float32([np.r_[x, 0, 0 * x, 0] for x in (0 * NEAR, NEAR)])
    in_a_loop = jax.jit(lambda x: jax.lax.map(stated.forbids, x[None])[0])
    assert stated.forbids(steps).tolist() == in_a_loop(steps).tolist() == [False, True]
