"""What releases have stored must open in every later one. Add fixtures, and never remake them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import costa_jax


@pytest.mark.parametrize(
    "fixture", sorted(Path(__file__).parent.glob("fixtures/format-*")), ids=str
)
def test_a_stored_run_acts_as_it_did_and_knows_its_datasets(fixture, tmp_path):
    folder = shutil.copytree(fixture, tmp_path / "moved")
    then, run = (
        json.loads((folder / "expected.json").read_text()),
        costa_jax.load_run(folder / "run"),
    )
    adapter = costa_jax.Adapter(run)
    assert_allclose(adapter.act(np.array(then["obs"])), then["action"], atol=1e-5)
    assert_allclose(adapter.choice["context"], then["context"], atol=1e-5)
    assert costa_jax.train_offline(run.config, folder / "data", folder / "run").step == then["step"]
