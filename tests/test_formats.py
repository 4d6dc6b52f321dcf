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


def companions_actions(folder):
    obs = np.linspace(-1, 1, 106, dtype=np.float32)
    return {
        "cog": costa_jax.load_cog(folder / "cog").act(obs[:4]),
        "finetuned": costa_jax.load_cog(folder / "finetuned").act(obs[:4]),
        "skills": costa_jax.load_skill_policy(folder / "skills").act(obs[:4]),
        "continual": costa_jax.load_continual(folder / "continual").act(obs[:8], task=1),
        "team": costa_jax.load_team(folder / "team").act(obs.reshape(1, 2, 53)).probs,
    }


@pytest.mark.parametrize(
    "fixture", sorted(Path(__file__).parent.glob("fixtures/companions-*")), ids=lambda x: x.name
)
def test_the_companions_stored_runs_act_as_they_did(fixture, tmp_path):
    folder = shutil.copytree(fixture, tmp_path / "moved")
    then = json.loads((folder / "expected.json").read_text())
    for name, action in companions_actions(folder).items():
        assert_allclose(action, then[name], atol=1e-5)
    assert costa_jax.report_continual(folder / "continual")["methods"][0]["method"] == "packnet"
    costa_jax.show_skills(folder / "skills.json", tmp_path / "skills.png")
    assert (tmp_path / "skills.png").exists()
