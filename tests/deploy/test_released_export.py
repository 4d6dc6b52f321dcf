"""A program that loads a release's export can load today's export of the same run."""

import json
from pathlib import Path

import flax
import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from jax.extend.backend import get_backend
from numpy.testing import assert_allclose

import costa_jax
from costa_jax.deploy import onboard
from tests.deploy.robot import adapt, drive
from tests.deploy.runs import assert_same

FIXTURES = Path(__file__).parents[1] / "fixtures"
THEN = FIXTURES / "release-18a54dc/export"


@pytest.fixture(scope="module")
def now(tmp_path_factory):
    run = costa_jax.load_run(FIXTURES / "format-1/run")
    return costa_jax.export_run(
        run, tmp_path_factory.mktemp("export"), basis="none", force_unsafe=True
    )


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


def test_the_files_and_the_description_are_still_there(now):
    assert {x.name for x in now.iterdir()} >= {x.name for x in THEN.iterdir()}
    ours, theirs = (json.loads((x / "export.json").read_text()) for x in (now, THEN))
    assert_allclose(ours.pop("contexts"), theirs.pop("contexts"), atol=1e-6)
    assert {name: ours[name] for name in theirs} == theirs


def test_a_run_that_records_no_action_range_gets_its_environments(now):
    assert json.loads((now / "export.json").read_text())["action_range"] == [[-1] * 6, [1] * 6]


def test_no_file_names_a_folder_of_this_machine(now):
    folders = [str(Path(x.__file__).parent).encode() for x in (costa_jax, jax, flax)]
    for path in now.rglob("*.*"):
        assert not any(folder in path.read_bytes() for folder in folders), path


def test_an_adapter_saved_in_format_1_goes_on_as_if_it_had_never_stopped(now):
    task = {"toll": 0, "obs_size": 21}
    unbroken = onboard.Adapter(now, least_steps=20)
    for episode in range(2):  # The file was saved after these.
        drive(unbroken, episode, **task)
    restored = onboard.Adapter(now, least_steps=20)
    restored.restore(FIXTURES / "saved-adapter-1.npz")
    ours = adapt(restored, first=2, **task)
    assert_same(ours, adapt(unbroken, first=2, **task))
    assert ours[-1]["safe"]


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
