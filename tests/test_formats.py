"""What releases have stored must open in every later one. Add fixtures, and never remake them."""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import chex
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import costa_jax
from costa_jax.cli import main
from costa_jax.runs import checkpoints, migration
from costa_jax.transfer.migration import _Candidate, _State
from tests.marks import slow
from tests.toys import assert_same_to_rounding, snapshot

FIXTURES = Path(__file__).parent / "fixtures"
RELEASE = FIXTURES / "release-18a54dc"
DATA = FIXTURES / "format-1/data"  # What the release's runs were trained on.


def read_json(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("format-*")), ids=lambda x: x.name)
def test_a_stored_run_acts_as_it_did_and_knows_its_datasets(fixture, tmp_path):
    folder = shutil.copytree(fixture, tmp_path / "moved")
    then = read_json(folder / "expected.json")
    run = costa_jax.load_run(folder / "run")
    adapter = costa_jax.Adapter(run)
    assert_allclose(adapter.act(np.array(then["obs"])), then["action"], atol=1e-5)
    assert_allclose(adapter.choice["context"], then["context"], atol=1e-5)
    assert run.step == then["step"]
    if run.config.signals == "none":  # Any other would gain the planner, as in the next test.
        assert costa_jax.train_offline(run.config, DATA, folder / "run").step == then["step"]


@pytest.mark.slow
def test_training_an_older_run_again_adds_the_planner_and_keeps_what_it_saved(
    tmp_path, monkeypatch
):
    folder = shutil.copytree(FIXTURES / "format-2", tmp_path / "moved")
    stored = read_json(folder / "run/config.json")
    stored["config"]["planner"] = {"steps": 10, "hidden": [8], "batch_size": 16, "candidates": 8}
    (folder / "run/config.json").write_text(json.dumps(stored))
    then, old = read_json(folder / "expected.json"), costa_jax.load_run(folder / "run")
    with pytest.raises(costa_jax.InputError, match="give it to `costa train` again"):
        costa_jax.Adapter(old, constraint=lambda obs, after: after[0] > 1)
    assert main(["train", "cheetah-walk-safe", "--data", str(DATA), "--out", str(old.path)]) == 0
    run = costa_jax.load_run(old.path)
    assert run.step == then["step"] + run.config.planner.steps + 2
    assert run.state.models["calibration"].unexplained != 1
    chex.assert_trees_all_equal(run.state.models["policy"], old.state.models["policy"])
    costa_jax.Adapter(run).restore(folder / "adapter.npz")
    policy = costa_jax.load_transfer(folder / "transfer", run)
    assert_allclose(policy.act(then["obs"]), then["transferred"], atol=1e-5)

    # The same transfer, as if it had begun from the safety filter.
    step = checkpoints.latest_step(saved := folder / "transfer/checkpoints")
    plan = migration._Plan(np.float32(1), np.float32(0), np.zeros(2, np.float32))
    choice = costa_jax.Choice(policy._choices.context[0], policy._choices.boldness[0], plan)
    kept = _Candidate(step, policy._agent.learner, True, 0.0)
    steered = _State(step, kept, choice, None, 3.0, 4.0)
    monkeypatch.setattr(checkpoints, "restore", lambda *_: steered)
    shapes = checkpoints.stored_shapes(saved, step)
    shapes["choice"]["plan"] = plan._asdict()
    monkeypatch.setattr(checkpoints, "stored_shapes", lambda *_: shapes)
    with pytest.raises(costa_jax.InputError, match="to `costa train`, which adds that"):
        costa_jax.load_transfer(folder / "transfer", old)
    again = costa_jax.load_transfer(folder / "transfer", run).evaluate(2)
    assert again["step"] == step and again["kept_step"] == 0
    assert (again["adaptation_cost"], again["learning_cost"]) == (3, 4)


@pytest.mark.parametrize("kind", ["place", "gauge"])
def test_a_run_with_the_earlier_safety_filter_opens_with_its_adapters(kind):
    folder = FIXTURES / "release-a41815d" / kind
    then, run = read_json(folder / "expected.json"), costa_jax.load_run(folder / "run")
    adapter = costa_jax.Adapter(run)
    adapter.restore(folder / "kept-a-context.npz")
    assert adapter.settled
    assert_allclose(adapter.act(np.array(then["obs"])), then["action"], atol=1e-5)
    adapter = costa_jax.Adapter(run)
    adapter.restore(folder / "steering.npz")
    assert not (adapter.settled or adapter.steers or adapter.found_safe)


def test_a_transfer_that_a_release_saved_acts_as_it_did():
    run = costa_jax.load_run(FIXTURES / "format-2/run")
    then = read_json(FIXTURES / "format-2/expected.json")
    policy = costa_jax.load_transfer(FIXTURES / "format-2/transfer", run)
    assert_allclose(policy.act(then["obs"]), then["transferred"], atol=1e-5)


def test_a_transfer_of_a_residual_is_not_trained_over(tmp_path):
    folder = shutil.copytree(FIXTURES / "format-2/transfer", tmp_path / "transfer")
    (folder / "results.json").unlink(missing_ok=True)
    with pytest.raises(costa_jax.InputError, match="`load_transfer` opens"):
        costa_jax.transfer_online(costa_jax.load_run(FIXTURES / "format-2/run"), 0, folder)


def test_an_adapter_that_a_release_saved_still_knows_its_run():
    adapter = costa_jax.Adapter(costa_jax.load_run(FIXTURES / "format-2/run"))
    adapter.restore(FIXTURES / "format-2/adapter.npz")
    with pytest.raises(costa_jax.InputError, match="another run"):
        adapter = costa_jax.Adapter(costa_jax.load_run(RELEASE / "runs/unfinished"))
        adapter.restore(FIXTURES / "format-2/adapter.npz")


@pytest.mark.slow
def test_an_unfinished_run_of_format_1_ends_where_it_did(tmp_path):
    stored = costa_jax.load_run(FIXTURES / "format-1/run")
    folder = shutil.copytree(RELEASE / "runs/unfinished", tmp_path / "moved")
    assert costa_jax.load_run(folder).step == 30
    costa_jax.train_offline(stored.config, DATA, folder)
    assert_same_to_rounding(costa_jax.load_run(folder), stored)
    assert read_json(folder / "config.json")["format_version"] == 3
    shutil.rmtree(folder / "checkpoints/40")
    assert costa_jax.load_run(folder).step == 30  # Its older checkpoint still opens.


def exported_outputs(run, folder):
    """What a run's policy and encoder give for fixed inputs, whatever its rule."""
    costa_jax.export_run(run, folder, basis="none", force_unsafe=True)
    about = json.loads((folder / "export.json").read_text())
    outputs = {name: about[name] for name in ("step", "contexts")}
    for name in ("policy", "encoder"):
        model = onnxruntime.InferenceSession(folder / f"{name}.onnx")
        rng = np.random.default_rng(0)
        inputs = {x.name: rng.random((2, *x.shape[1:]), np.float32) for x in model.get_inputs()}
        outputs[name] = model.run(None, inputs)[0].tolist()
    return outputs


@pytest.mark.parametrize("name", ["cpq", slow("pearl"), slow("corro")])
def test_so_do_runs_whose_checkpoints_hold_other_models(name, tmp_path):
    folder = shutil.copytree(RELEASE / "runs" / name, tmp_path / "moved")
    then = read_json(RELEASE / f"runs/{name}.json")
    run = costa_jax.load_run(folder)
    for part, now in exported_outputs(run, tmp_path / "export").items():
        assert_allclose(now, then[part], atol=1e-5, err_msg=part)
    assert costa_jax.train_offline(run.config, DATA, folder).step == then["step"]


@pytest.mark.slow
def test_a_stored_comparison_keeps_its_runs_and_is_measured_by_todays_code(tmp_path):
    folder = shutil.copytree(RELEASE / "comparison", tmp_path / "moved")
    # Measuring again would give the stored figures too, so one of them is made unlike any other.
    path = folder / "vanilla/seed0/compared-vanilla.json"
    row = read_json(path)
    row["adapted"]["tasks"][0]["return"] = 12_345.0
    path.write_text(json.dumps(row))

    trained = snapshot(path.parent / "checkpoints")
    config = costa_jax.load_run(path.parent).config
    (now,) = costa_jax.compare_methods({"vanilla": config}, 1, DATA, folder)["rows"]
    assert abs(now["adapted"]["tasks"][0]["return"]) < 1000
    assert snapshot(path.parent / "checkpoints") == trained


@pytest.mark.slow
def test_a_stopped_collection_keeps_the_episode_that_it_had(tmp_path):
    with np.load(RELEASE / "cheetah-walk-safe_0.collecting") as archive:
        arrays = dict(archive)
    # The file ends with a `Transition`. Starting again could never give these rewards.
    rewards = arrays[f"arr_{len(arrays) - 6}"]
    rewards += 1000
    # Other versions' work is dropped on purpose.
    settings = json.loads(str(arrays["settings"]))
    settings["versions"] = {name: version(name) for name in settings["versions"]}
    with (tmp_path / ".cheetah-walk-safe_0.collecting").open("wb") as file:
        np.savez(file, **arrays | {"settings": json.dumps(settings)})

    sizes = {"steps": 600, "episodes_per_iteration": 1, "kept_episodes": 2}
    config = costa_jax.make_config("cheetah-walk-safe", "smoke", {"collect": sizes})
    (path,) = costa_jax.collect_datasets(config, tmp_path, tasks=[0]).values()
    first, second = np.load(path)["reward"].reshape(2, 300)
    assert_array_equal(first, rewards)
    assert second.max() < 100


@pytest.mark.parametrize("name", ["dsrl.hdf5", "minari-v0"])
def test_an_exported_dataset_comes_back_whole(name, tmp_path):
    source = RELEASE / "datasets" / name
    (path,) = costa_jax.import_datasets("cheetah-walk-safe", [source], tmp_path).values()
    now = np.load(path)
    then = np.load(DATA / "cheetah-walk-safe_0/offline_buffer.npz")
    for field in ("obs", "action", "reward", "cost", "next_obs", "terminated", "truncated"):
        assert_array_equal(now[field], then[field], err_msg=field)


def companions_actions(folder):
    obs = np.linspace(-1, 1, 106, dtype=np.float32)
    return {
        "cog": costa_jax.load_cog(folder / "cog").act(obs[:4]),
        "finetuned": costa_jax.load_cog(folder / "finetuned").act(obs[:4]),
        "skills": costa_jax.load_skill_policy(folder / "skills").act(obs[:4]),
        "continual": costa_jax.load_continual(folder / "continual").act(obs[:8], task=1),
        "team": costa_jax.load_team(folder / "team").act(obs.reshape(1, 2, 53)).probs,
    }


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("companions-*")), ids=lambda x: x.name)
def test_the_companions_stored_runs_act_as_they_did(fixture, tmp_path):
    folder = shutil.copytree(fixture, tmp_path / "moved")
    then = read_json(folder / "expected.json")
    for name, action in companions_actions(folder).items():
        assert_allclose(action, then[name], atol=1e-5)
    assert costa_jax.report_continual(folder / "continual")["methods"][0]["method"] == "packnet"
    costa_jax.show_skills(folder / "skills.json", tmp_path / "skills.png")
    assert (tmp_path / "skills.png").exists()
