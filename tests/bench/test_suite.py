import gzip
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from matplotlib.image import imread

from costa_jax.bench.flops import count_flops
from costa_jax.bench.timing import Work, time_in_turns
from costa_jax.cli import main


def test_flops_follow_loops_and_skip_rare_branches_and_unused_results():
    def program(x, weights):
        def step(x, _):
            return jax.lax.cond(x[0, 0] > 0, lambda: x @ weights, lambda: x) @ weights, None

        return [jax.lax.scan(step, x, length=7), x @ weights][0]

    jaxpr = jax.make_jaxpr(program)(jnp.ones((3, 5)), jnp.ones((5, 5)))
    assert count_flops(jaxpr.jaxpr) == 7 * 2 * 3 * 5 * 5


def test_works_take_turns_and_the_first_round_does_not_count(monkeypatch):
    monkeypatch.setattr("costa_jax.bench.timing.perf_counter", iter(range(99)).__next__)
    units = iter([1000, 1000, 1, 20, 8, 10, 3, 90])
    work = Work("steps", units.__next__, flops_per_unit=2)
    figures = time_in_turns({"first": work, "second": work}, repeats=3)
    keys = ("slowest", "per_second", "fastest", "flops_per_second")
    assert [[row[key] for key in keys] for row in figures.values()] == [
        [1, 3, 8, 6],
        [10, 20, 90, 40],
    ]


@pytest.mark.slow
def test_bench_divides_the_work_by_the_clock_and_writes_its_files(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("costa_jax.bench.timing.perf_counter", iter(range(0, 1000, 2)).__next__)
    line = "bench --preset smoke --backend native --envs 3 5 --seeds 2 --repeats 1 --json"
    assert main([*line.split(), "--adapt.attempts", "1"]) == 0
    figures = json.loads(capsys.readouterr().out)
    rows = {row.pop("work"): row for row in figures["rows"]}
    training = ["cvae update", "cost model update", "context update", "policy update", "joint step"]
    assert {name: 2 * row["per_second"] for name, row in rows.items()} == {
        "matrix multiplication": 8,
        **dict.fromkeys(training, 2 * 10),
        "rollouts, native, 3": 3 * 300,
        "rollouts, native, 5": 5 * 300,
        "adaptations, native, 32": 32,
        "COG update": 2,
        "skill extraction": 1000,
        "continual update": 2,
        "DICG training": 24,
    }
    assert rows["joint step"]["compile_seconds"] == 2
    *parts, joint = (rows[name]["flops_per_second"] for name in training)
    assert sum(parts) == pytest.approx(joint)

    # Forward, and backward to the weights and the inputs, except those that are data.
    weights = (21 + 6) * 8 + 2 * 8 * 2 + (21 + 2) * 8 + 8 * 6
    per_row = 2 * (3 * weights - (21 + 6) * 8)
    assert parts[0] / 10 == pytest.approx(2 * 16 * per_row)
    assert imread("checkpoints/bench/bench.png").std() > 0


@pytest.mark.slow
def test_the_table_and_the_trace_name_the_work(tmp_path, capsys):
    line = "bench --preset smoke --parts rollouts --backend native --envs 2 --repeats 1 --profile"
    assert main([*line.split(), "--out", str(tmp_path)]) == 0
    saved = json.loads(Path(tmp_path, "bench.json").read_text())["rows"][-1]
    row = capsys.readouterr().out.splitlines()[-2]
    assert row.startswith("rollouts, native, 2")
    assert f"{saved['per_second']:,.0f}" in row
    (trace,) = tmp_path.glob("traces/rollouts-native-2/**/perfetto_trace.json.gz")
    assert b"buffer_callback" in gzip.decompress(trace.read_bytes())
