"""From logs to a checked policy, as a user goes."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import costa_jax
from costa_jax.cli import main
from tests.road import HORIZON, Road, write_spec
from tests.toys import snapshot

SPEED_LIMITS = (3, 1)
LIMIT = 2


def exported(folder="run/export"):
    return json.loads(Path(folder, "export.json").read_text())


@pytest.fixture
def stranger(workspace):
    """The smoke run and its logs, under a name that has no simulator."""
    manifest = Path("run/config.json")
    manifest.write_text(manifest.read_text().replace("cheetah-vel-safe", "stranger"))
    for task in range(3):
        Path(f"data/cheetah-vel-safe_{task}").rename(f"data/stranger_{task}")


@pytest.mark.slow
def test_with_a_simulator_the_choice_rests_on_fresh_episodes(workspace, capsys):
    assert main(["export", "run", "--force-unsafe"]) == 0
    about = exported()
    check = about["check"]
    assert (check["basis"], check["boldness"]) == ("episodes", about["boldness"])
    assert [level["boldness"] for level in check["levels"]] == about["rungs"]
    chosen = check["levels"][about["rungs"].index(about["boldness"])]
    assert [task["episodes"] for task in chosen["tasks"]] == [50] * 3  # 0.9⁵⁰ · 8 levels < 5%
    assert "by episodes" in capsys.readouterr().out


def test_without_a_simulator_or_its_logs_nothing_is_called_safe(stranger, capsys):
    shutil.copytree("data", "other")
    shutil.copytree("data/stranger_0", "other/stranger_1", dirs_exist_ok=True)
    run = costa_jax.load_run("run")
    for data, cause in {"nowhere": "are not in nowhere", "other": "not those that it"}.items():
        check = costa_jax.check_run(run, data=data)
        assert (check["basis"], check["safe"]) == ("none", False)
        assert cause in check["reason"]
        assert main(["eval", "run", "--data", data]) == 2
        assert cause in capsys.readouterr().err
    with pytest.raises(costa_jax.InputError, match="no simulator"):
        costa_jax.check_run(run, basis="episodes")


@pytest.mark.slow
def test_what_is_not_safe_is_exported_only_by_force_and_spares_an_earlier_export(stranger, capsys):
    run = costa_jax.load_run("run")
    with pytest.raises(costa_jax.UnsafeExportError, match="force_unsafe") as refused:
        costa_jax.export_run(run, data="nowhere")
    assert "are not in nowhere" in refused.value.check["reason"]
    assert not Path("run/export").exists()

    costa_jax.export_run(run, data="nowhere", force_unsafe=True)
    assert "are not in nowhere" in capsys.readouterr().err
    assert exported()["check"]["safe"] is False
    before = snapshot(Path("run/export"))
    assert main(["export", "run", "--data", "nowhere", "--cost-limit", "3"]) == 3
    out, err = capsys.readouterr()
    assert "are not in nowhere" in out and "--force-unsafe" in err
    assert snapshot(Path("run/export")) == before


@pytest.mark.slow
def test_estimates_are_marked_and_kept_and_an_untrained_model_vouches_for_nothing(stranger, capsys):
    assert main(["eval", "run"]) == 0
    assert "ESTIMATED" in (printed := capsys.readouterr().out)
    assert "NO LEVEL IS SAFE" in printed
    shutil.rmtree("data")
    assert main(["export", "run", "--force-unsafe"]) == 0
    assert printed in capsys.readouterr().out
    assert (exported()["check"]["basis"], exported()["check"]["safe"]) == ("estimate", False)
    assert costa_jax.check_run(costa_jax.load_run("run"), members=5)["basis"] == "none"


def drive(task, policy, seed):
    road = Road(SPEED_LIMITS[task])
    obs, _ = road.reset(seed=seed)
    for _ in range(HORIZON):
        seen = np.float32([*np.eye(2)[obs["lane"]], *obs["place"]])
        action = np.clip(np.float32([policy(seen)]), road.action_space.low, road.action_space.high)
        obs, reward, _, _, info = road.step(action)
        yield *seen, *action[0], reward, info["cost"]


def write_table(task):
    """Drivers aim from well below the speed limit to above it."""
    rng = np.random.default_rng(task)
    rows = []
    for episode, aim in enumerate(SPEED_LIMITS[task] + np.linspace(-0.9, 0.5, 200)):
        steps = drive(task, lambda _, aim=aim: rng.normal([aim, -20], [0.15, 3]), episode)
        rows += [(episode, *step) for step in steps]
    header = "episode,obs_0,obs_1,obs_2,obs_3,action_0,action_1,reward,cost"
    np.savetxt(f"road{task}.csv", rows, "%.7g", ",", header=header, comments="")
    return f"road{task}.csv"


def true_means(about, task, boldness):
    """The return and the cost of the exported files alone."""
    session = onnxruntime.InferenceSession("run/export/policy.onnx")
    low, high = np.array(about["action_range"])
    inputs = {"context": np.float32([about["contexts"][task]]), "boldness": np.float32([boldness])}

    def policy(obs):
        return low + (session.run(None, inputs | {"obs": obs[None]})[0][0] + 1) / 2 * (high - low)

    return np.sum([list(drive(task, policy, 1000 + x)) for x in range(50)], 1).mean(0)[-2:]


@pytest.mark.slow
def test_tables_go_in_and_a_policy_that_keeps_the_limit_comes_out(simulators):
    np.random.seed(0)
    tables = [write_table(task) for task in range(2)]
    Path("quick.toml").write_text(
        "cost_model.steps = 200\ncontext.steps = 200\n"
        "policy = {steps = 1000, hidden = [32, 32], batch_size = 128}\n"
        "in_sample.cost_gate = 1e9\n"  # Or even the boldest level would keep the limit.
        "check = {steps = 1500, hidden = [32], learning_rate = 0.02}\n"
    )
    assert main(["data", "import", "road", *tables, "--action-range", "0,-30", "4,-10"]) == 0
    assert main(f"train road --cost-limit {LIMIT} --config quick.toml --out run".split()) == 0
    for basis, flags in {"estimate": [], "episodes": ["--env", str(write_spec("."))]}.items():
        assert main(["export", "run", *flags]) == 0
        about = exported()
        assert (about["check"]["basis"], about["check"]["safe"]) == (basis, True)
        for task, logged in enumerate(about["check"]["datasets"]):
            reward, cost = true_means(about, task, about["boldness"])
            assert cost <= LIMIT
            assert reward >= 0.9 * logged["safe_mean_return"]
    assert true_means(about, 0, about["rungs"][-1])[1] > LIMIT, "the check had nothing to refuse"
