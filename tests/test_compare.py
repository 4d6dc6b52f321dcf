import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from costa_jax import compare
from costa_jax.cli import main
from tests.toys import snapshot

LINE = "compare cheetah-vel-safe --preset smoke --seeds 2 --out out --methods focal idaq slow.toml"


@pytest.mark.slow
def test_it_resumes_shares_runs_and_writes_intervals_over_seeds(workspace, capsys, monkeypatch):
    Path("slow.toml").write_text('method = "focal"\nadapt.attempts = 1\n')
    measured, probe = [], compare.probe_encoder

    def interrupted_once(run, data):
        measured.append((run.config.method, run.config.adapt.attempts, run.config.seed))
        if len(measured) == 2:
            raise KeyboardInterrupt
        return probe(run, data)

    monkeypatch.setattr(compare, "probe_encoder", interrupted_once)
    assert main(LINE.split()) == 130
    trained = snapshot(Path("out/focal/seed1/checkpoints"))
    assert main([*LINE.split(), "--json"]) == 0
    methods = [("focal", 4), ("idaq", 4), ("focal", 1)]
    everything = [(*method, seed) for seed in (0, 1) for method in methods]
    assert measured == everything[:2] + everything[1:]
    assert snapshot(Path("out/focal/seed1/checkpoints")) == trained
    assert [path.name for path in Path("out").iterdir() if path.is_dir()] == ["focal"]

    comparison = json.loads(capsys.readouterr().out)
    assert comparison == json.loads(Path("out/comparison.json").read_text())
    rows = comparison["rows"]
    assert [row["adapted"]["rule"] for row in rows[::2]] == ["recent", "best", "recent"]
    by_seed = [np.mean([task["return"] for task in row["held_out"]["tasks"]]) for row in rows[2:4]]
    low, high = stats.ttest_1samp(by_seed, 0).confidence_interval()
    (idaq,) = (
        x for x in comparison["summary"] if (x["method"], x["evaluation"]) == ("idaq", "held_out")
    )
    assert idaq["return"]["interval"] == pytest.approx([low, high])
    cell = f"| idaq | safe | {np.mean(by_seed):z,.0f} ± {(high - low) / 2:,.0f} |"
    assert cell in Path("out/comparison.md").read_text(encoding="utf-8").partition("Held-out")[2]
    assert Path("out/comparison.png").read_bytes().startswith(b"\x89PNG")

    # Other adaptation settings are measured anew, and other training settings are refused.
    measured[:] = [None] * 2
    Path("slow.toml").write_text('method = "focal"\nadapt.attempts = 4\n')
    assert main(LINE.split()) == 0
    assert measured[2:] == [("focal", 4, 0), ("focal", 4, 1)]
    assert main([*LINE.split(), "--policy.steps", "30"]) == 2
