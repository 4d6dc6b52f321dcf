"""A program that loads a release's export can load today's export of the same run."""

import json
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from jax.extend.backend import get_backend
from numpy.testing import assert_allclose

import costa_jax

FIXTURES = Path(__file__).parents[1] / "fixtures"
THEN = FIXTURES / "release-18a54dc/export"


@pytest.fixture(scope="module")
def now(tmp_path_factory):
    run = costa_jax.load_run(FIXTURES / "format-1/run")
    return costa_jax.export_run(run, tmp_path_factory.mktemp("export"))


def interface(path):
    model = onnx.load(path)
    return list(model.graph.input), list(model.graph.output), list(model.opset_import)


def run_onnx(path, inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


def run_jax(path, inputs):
    return jax.export.deserialize(path.read_bytes()).call(*inputs.values())


def run_mlir(path, inputs):
    backend = get_backend()
    program = backend.compile_and_load(path.read_text(), backend.devices()[:1])
    return program.execute(list(map(jax.device_put, inputs.values())))[0]


def test_the_files_and_the_description_are_the_same(now):
    assert {x.name for x in now.iterdir()} == {x.name for x in THEN.iterdir()}
    ours, theirs = (json.loads((x / "export.json").read_text()) for x in (now, THEN))
    assert_allclose(ours.pop("contexts"), theirs.pop("contexts"), atol=1e-6)
    assert ours == theirs


# The rows are those that the StableHLO text is fixed to.
@pytest.mark.parametrize(("name", "rows"), [("policy", 1), ("encoder", 16)])
def test_every_format_takes_and_gives_what_it_did(now, name, rows):
    pinned = THEN / f"{name}.onnx"
    assert interface(now / pinned.name) == interface(pinned)
    rng = np.random.default_rng(0)
    inputs = {
        x.name: rng.normal(size=(rows, *x.shape[1:])).astype("f")
        for x in onnxruntime.InferenceSession(pinned).get_inputs()
    }
    expected = run_onnx(pinned, inputs)
    for suffix, run in {"onnx": run_onnx, "jax": run_jax, "mlir": run_mlir}.items():
        for path in (THEN / f"{name}.{suffix}", now / f"{name}.{suffix}"):
            assert_allclose(run(path, inputs), expected, atol=1e-5, err_msg=str(path))
