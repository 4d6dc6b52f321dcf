import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from costa_jax.cli import main
from tests.toys import snapshot

SMOKE = "cheetah-vel-safe --preset smoke"
OUT_OF_RANGE = "--coordinator 127.0.0.1:1 --processes 2 --process-id 2"
DATASET = Path("data/cheetah-vel-safe_1/offline_buffer.npz")


def costa(line):
    return main(line.split())


def rewrite_dataset(**changes):
    arrays = dict(np.load(DATASET)) | changes
    np.savez(DATASET, **{name: x for name, x in arrays.items() if x is not None})


def damage_checkpoint():
    for path in Path("run/checkpoints/40/default").rglob("*"):
        if path.is_file() and path.parent.name == "d":
            path.write_bytes(b"damaged")


def widen_policy():
    manifest = json.loads(Path("run/config.json").read_text())
    manifest["config"]["policy"]["hidden"] = [17]
    Path("run/config.json").write_text(json.dumps(manifest))


def write(path, text):
    return lambda: Path(path).write_text(text)


@pytest.mark.parametrize(
    ("line", "prepare", "cause"),
    [
        ("", None, "required: COMMAND"),
        ("run cheetah", None, "unknown environment 'cheetah'; choose ant-circle-safe"),
        (f"run {SMOKE} --bogus", None, "unrecognized arguments: --bogus"),
        (f"run {SMOKE} --seed one", None, "invalid int value: 'one'"),
        ("run cheetah-vel-safe --preset fast", None, "preset must be one of smoke, cpu"),
        (f"run {SMOKE} --config none.toml", None, "none.toml"),
        (f"run {SMOKE} --config bad.toml", write("bad.toml", "seed ="), "bad.toml: Invalid value"),
        ("bench --config ant.toml", write("ant.toml", 'env = "ant-dir-safe"'), "for ant-dir-safe"),
        (f"run {SMOKE} --policy.steps 3000000000", None, "must be at most"),
        (f"run {SMOKE} --data new --out run/config.json/below", None, "not a run or an empty"),
        (f"run {SMOKE} --out s3://bucket/run", None, "is a URL"),
        (f"run {SMOKE} --data gs://bucket/data", None, "is a URL"),
        (f"train {SMOKE} --seeds 0", None, "seeds must be from 1 to"),
        (f"run {SMOKE} --seeds 2 --out run", None, "run is a single run"),
        (f"train {SMOKE} --processes 2", None, "need --distributed"),
        (f"train {SMOKE} --distributed --coordinator 127.0.0.1:1", None, "give --coordinator, "),
        (f"train {SMOKE} --distributed {OUT_OF_RANGE}", None, "from 0 to 1, not 2"),
        ("bench --parts all", None, "unknown part 'all'; choose from updates"),
        (f"run {SMOKE} --data new --out data", None, "data is not a run or an empty folder"),
        (f"run {SMOKE} --data new --out run --seed 1", None, "has seed = 0, not 1"),
        (f"train {SMOKE} --out run --policy.steps 30", None, "has policy.steps = 20, not 30"),
        ("train cheetah-vel-safe --out run --preset cpu", None, "has preset = smoke, not cpu"),
        ("train cheetah-walk-safe --out run", None, "has env = cheetah-vel-safe"),
        (f"train {SMOKE}", DATASET.unlink, f"no dataset at {DATASET}"),
        (f"run {SMOKE}", write(DATASET, "text"), "not a readable .npz"),
        (f"run {SMOKE}", lambda: rewrite_dataset(cost=None), "missing field cost"),
        (f"train {SMOKE} --out run", lambda: rewrite_dataset(cost=np.ones(2400)), "started on"),
        (f"collect {SMOKE} --goal 6", None, "tasks 0 to 5, not 6"),
        (f"collect {SMOKE} --algo dqn", None, "one of cpo, ppo, ppo_lagrangian, trpo, trpo_lag"),
        (f"run {SMOKE} --method maml", None, "one of costa, focal, idaq, corro, pearl, vanilla"),
        ("run cheetah-vel-safe --out run --method focal", None, "has method = costa, not focal"),
        ("adapt run --rule belief --no-adapt.cut", None, "adapt.rule must be paper, not belief"),
        ("encoder-test run --data nowhere", None, "no dataset at nowhere"),
        (f"compare {SMOKE} --methods costa maml", None, "unknown method 'maml'; choose costa, "),
        (f"compare {SMOKE} --methods focal focal", None, "has focal twice"),
        (f"compare {SMOKE} --context.encoder lstm", None, "with method = focal, context.encoder"),
        (f"compare {SMOKE} --config m.toml", write("m.toml", 'method = "idaq"'), "use --methods"),
        (f"compare {SMOKE} --methods costa s.toml", write("s.toml", "seed = 1"), "the same seed"),
        (f"compare {SMOKE} --methods c.toml", write("c.toml", "collect.steps = 9"), "share one"),
        (f"compare {SMOKE} --methods a|b.toml", write("a|b.toml", ""), "cannot name a method"),
        (f"compare {SMOKE} --out run", None, "run is a single run"),
        (f"collect {SMOKE} --data run/config.json", None, "cannot make the folder"),
        ("adapt data", None, "data is not a run: it has no config.json"),
        ("eval nowhere", None, "nowhere is not a run: it does not exist"),
        ("eval data", write("data/config.json", "{}"), "lacks 'format_version'"),
        ("eval run", write("run/config.json", '{"format_version": 9}'), "newer than this release"),
        ("eval run", lambda: shutil.rmtree("run/checkpoints"), "no checkpoint yet"),
        ("eval run", damage_checkpoint, "cannot restore run/checkpoints/40"),
        ("eval run", widen_policy, "its shapes are not those of the run's settings"),
        ("adapt run --trials 0", None, "adapt.trials must be at least 1"),
        ("adapt run --cost-limit -1", None, "adapt.cost_limit must be at least 0"),
        ("adapt run --rule luck", None, "one of infer, belief, paper"),
        ("bench --envs 0", None, "at least 1"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(workspace, capfd, line, prepare, cause):
    if prepare:
        prepare()
    before, entries = snapshot(workspace), sorted(workspace.rglob("*"))
    assert costa(line) == 2
    out, err = capfd.readouterr()
    assert (out, len(err.splitlines())) == ("", 1)
    assert cause in err
    assert (snapshot(workspace), sorted(workspace.rglob("*"))) == (before, entries)


@pytest.mark.slow
def test_run_resumes_with_its_own_settings_and_ends_with_the_table(workspace, capsys):
    assert costa("run cheetah-vel-safe --out run --episodes 1 --trials 2") == 0
    results = json.loads(Path("run/results.json").read_text())
    lines = capsys.readouterr().out.splitlines()
    assert results["trials"] == 2
    rows = [line.replace("±", "").split() for line in lines if line[0].isdigit()]
    for cells, task in zip(rows, results["tasks"], strict=True):
        low, high = task["intervals"]["return"]
        assert cells[:3] == [str(task["task"]), f"{task['return']:z.0f}", f"{(high - low) / 2:.0f}"]
        assert cells[3:6] == [f"{task['cost']:.1f}", "25", "safe"]  # Zeros have no interval.
        assert cells[-1] == f"{task['dataset']['safe_mean_return']:.0f}"
    assert any("and 2 adaptations" in line for line in lines)


@pytest.mark.slow
def test_adapt_serves_another_limit_and_risk_and_says_when_it_stopped_short(workspace, capsys):
    assert costa("adapt run --cost-limit 7 --risk 0.2 --episodes 1 --adapt.attempts 1") == 0
    lines = capsys.readouterr().out.splitlines()
    rows = [line.split() for line in lines if line[0].isdigit()]
    # The test takes 14 episodes, and the evaluation one more: 1 - 0.05^(1/15) is 18.1%.
    assert [(row[3], row[4], row[6][:2]) for row in rows] == [("7", "safe", "18")] * 3
    assert "the search stopped short" in lines[-1]


def test_collect_reports_the_datasets_episodes(workspace, capsys):
    assert costa(f"collect {SMOKE} --goal 1") == 0
    mean_return = np.load(DATASET)["reward"].sum() / 8
    row = capsys.readouterr().out.splitlines()[-1].split()
    assert row[:5] == ["1", "ppo_lagrangian", "8", "2,400", f"{mean_return:.0f}"]


def test_flags_win_over_the_file_and_poor_data_is_called_out(workspace, capsys):
    rewrite_dataset(cost=np.ones(2400))
    Path("mine.toml").write_text('preset = "smoke"\nseed = 9\n')
    assert costa("train cheetah-vel-safe --config mine.toml --seed 0") == 0
    assert "no episode is within the cost limit" in capsys.readouterr().err
    assert costa("eval checkpoints/cheetah-vel-safe-smoke-costa-in-sample-seed0 --json") == 0
    assert json.loads(capsys.readouterr().out)["tasks"][1]["dataset"]["safe_mean_return"] is None


@pytest.mark.slow
def test_mjx_adapts_like_the_c_engine_and_prints_json_alone(workspace, capsys):
    line = "adapt run --json --episodes 1 --adapt.attempts 1"
    program = [sys.executable, "-m", "costa_jax", *line.split(), "--backend", "mjx"]
    mjx = json.loads(subprocess.run(program, check=True, stdout=subprocess.PIPE).stdout)
    assert costa(f"{line} --backend native") == 0
    native = json.loads(capsys.readouterr().out)
    assert (mjx["backend"], native["backend"]) == ("mjx", "native")
    for ours, theirs in zip(mjx["tasks"], native["tasks"], strict=True):
        assert ours["attempts"][0] == pytest.approx(theirs["attempts"][0], abs=0.05)
        assert ours["return"] == pytest.approx(theirs["return"], abs=0.05)
        assert ours["cost"] == theirs["cost"]


@pytest.mark.slow
def test_a_run_may_share_a_folder_with_its_datasets(workspace):
    assert costa(f"run {SMOKE} --data data --out data") == 0
    assert Path("data/results.json").read_text() == Path("run/results.json").read_text()


def test_help_does_not_import_jax():
    code = "import sys, costa_jax.cli as c; c._parser().format_help(); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
