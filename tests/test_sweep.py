import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import costa_jax
from costa_jax import sweep
from costa_jax.cli import main
from costa_jax.config.settings import override
from costa_jax.report.sweep import plot_sweep, sweep_markdown
from costa_jax.train.trainer import Trainer
from tests.toys import assert_same_to_rounding, snapshot

RATE = "in_sample.learning_rate"
LINE = "sweep cheetah-vel-safe --preset smoke --out out --json"


@pytest.mark.slow
def test_a_grid_trains_as_one_stack_outlives_a_divergence_and_resumes(
    smoke_config, workspace, capsys, monkeypatch
):
    stacks, train_chunk = [], Trainer.train_chunk

    def interrupted_once(trainer, state, *data):
        stacks.append(state.key.shape[:-1])
        if len(stacks) == 2:
            raise KeyboardInterrupt
        return train_chunk(trainer, state, *data)

    monkeypatch.setattr(Trainer, "train_chunk", interrupted_once)
    line = f"{LINE} --in-sample.learning-rate 1e-3 0.02 1e9 --adapt.cost-limit 25 5".split()
    line += ["--in-sample.max-weight", "20"]
    assert main(line) == 130
    assert main(line) == 0
    assert stacks == [(3,)] * 5
    document = json.loads(capsys.readouterr().out)
    assert document == json.loads(Path("out/sweep.json").read_text())
    assert document["grid"] == {RATE: [1e-3, 0.02, 1e9], "adapt.cost_limit": [25, 5]}

    # Each point is the run that it would be alone, and has the results that it would have.
    alone = costa_jax.train_offline(override(smoke_config, {RATE: 0.02}), out="alone")
    first, _, second, strict, *diverged = document["rows"]
    assert_same_to_rounding(costa_jax.load_run(first["run"]), costa_jax.load_run("run"))
    assert_same_to_rounding(costa_jax.load_run(second["run"]), alone)
    assert strict["adapted"] == costa_jax.adapt_online(
        costa_jax.load_run(second["run"]), cost_limit=5
    )
    assert [row["adapted"] for row in diverged] == [None, None]
    assert "is not finite" in Path(diverged[0]["run"], "diverged.txt").read_text()
    assert Path("out/sweep.md").read_text(encoding="utf-8").count("| diverged |") == 2

    shutil.rmtree("data")
    before = snapshot(workspace)
    monkeypatch.setattr(sweep, "adapt_online", None)
    assert main(line) == 0
    assert snapshot(workspace) == before


@pytest.mark.slow
def test_counts_and_switches_get_stacks_of_their_own(smoke_config, workspace):
    grid = {"policy": {"steps": np.array([20, 10])}, "context.decoder_weight": [1, 0]}
    rows = costa_jax.run_sweep(smoke_config, grid, out="out")["rows"]
    runs = [costa_jax.load_run(row["run"]) for row in rows]
    shapes = [(run.step, "decoder" in run.state.models["context"].params) for run in runs]
    assert shapes == [(40, True), (40, False), (30, True), (30, False)]
    assert_same_to_rounding(runs[0], costa_jax.load_run("run"))


def summary_of(rate, *seeds):
    """From each seed's return and its two tasks' costs, or None if it diverged."""

    def results(earned, *costs):
        verdicts = {x: "safe" if x <= 10 else "unsafe" for x in costs}
        tasks = [{"return": earned, "cost": x, "verdict": verdicts[x]} for x in costs]
        return {"cost_limit": 10, "tasks": tasks}

    rows = [{"settings": {RATE: rate}, "adapted": seed and results(*seed)} for seed in seeds]
    return sweep.summarize(rows)


def test_one_costly_task_or_diverged_seed_keeps_a_point_from_being_best(tmp_path):
    summary = [
        summary_of(0.001, (5, 0, 10), (7, 10, 0)),
        summary_of(0.01, (90, 0, 0), (90, 0, 11)),
        summary_of(0.1, (99, 0, 0), None),
        summary_of(1, None, None),
        summary_of(0.0001, (1, 0, 0), (2, 0, 0)),
    ]
    assert [row["safe"] for row in summary] == [True, False, False, False, True]
    assert sweep.best_point(summary) == {RATE: 0.001}
    assert sweep.best_point(summary[1:4]) is None
    grid = {RATE: [row["settings"][RATE] for row in summary]}
    document = {"env": "toy", "seeds": 2, "grid": grid, "best": {RATE: 0.001}, "summary": summary}
    table = [line.split(" | ")[:3] for line in sweep_markdown(document).splitlines()[4:9]]
    assert table == [
        ["| 0.001", "safe", "6 ± 13"],
        ["| 0.0001", "safe", "2 ± 6"],
        ["| 0.1", "diverged", "99"],
        ["| 0.01", "unsafe", "90"],
        ["| 1", "diverged", ""],
    ]
    plot_sweep(document, tmp_path / "sweep.png")
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("grid", "seeds", "cause"),
    [
        ({}, 1, "nothing to sweep"),
        ({RATE: 0.1}, 1, "needs a list of values"),
        ({RATE: [0.1, -1]}, 1, "must be at least 0"),
        ({"in_sample.rate": [1, 2]}, 1, "the nearest is"),
        ({"collect.clip": [0.1, 0.2]}, 1, "which collect.clip is not"),
        ({"policy.hidden": [[8], [16]]}, 1, "which policy.hidden is not"),
        ({RATE: range(100), "policy.steps": range(1, 100)}, 1, "at most 1,024 runs, not 9,900"),
        ({"cpq.actor_learning_rate": [1, 2]}, 1, "in-sample does not read cpq.actor"),
        ({RATE: [1, 2]}, 0, "seeds must be from 1"),
    ],
)
def test_a_bad_grid_is_refused_before_any_work(smoke_config, tmp_path, grid, seeds, cause):
    with pytest.raises(costa_jax.InputError, match=cause):
        costa_jax.run_sweep(smoke_config, grid, seeds, tmp_path / "data", tmp_path / "out")
    assert not list(tmp_path.iterdir())
