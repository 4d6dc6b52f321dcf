"""From imported logs to a policy, with no simulator."""

from pathlib import Path

import numpy as np
import pytest

import costa_jax
from costa_jax.cli import main
from costa_jax.config.settings import as_settings, override
from tests.toys import FAST_ROAD, QUICK, START, fork


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """The fast road's toll is real-valued and is charged in task 1 alone, whose log is shorter."""
    monkeypatch.chdir(tmp_path)
    for name, toll, rows in (("free", 0, 4000), ("toll", 0.3, 3000)):
        steps = {field: x[:rows] for field, x in fork(toll)._asdict().items()}
        np.savez(name, **steps, terminal=steps["terminated"])
    assert main(["data", "import", "roads", "free.npz", "toll.npz"]) == 0


@pytest.mark.slow
def test_it_learns_adapts_and_reports(imported):
    quick = {"cost_model": {"steps": 300, "learning_rate": 0.01}, "adapt.cost_limit": 0.2}
    quick |= {"context": {"steps": 200, "learning_rate": 0.01}, "adapt.attempts": 8}
    config = override(costa_jax.make_config("roads", "smoke", QUICK), quick)
    run = costa_jax.train_offline(config, out="run")
    assert as_settings(costa_jax.load_run("run").config) == as_settings(config)

    for toll in (0, 0.3):
        adapter = costa_jax.Adapter(run)
        while not adapter.done:
            fast = adapter.act(START)[0] > 0
            road = np.eye(3)[1 if fast else 2]
            if not adapter.observe(road, 0, 0, ended=False):
                adapter.act(road)
                adapter.observe(road, 1 + fast, toll * (road == FAST_ROAD).all(), ended=True)
        assert adapter.found_safe
        assert (adapter.act(START)[0] > 0) == (toll == 0)

    assert "roads has no simulator" in costa_jax.write_report([run]).read_text()


@pytest.mark.parametrize(
    ("line", "removed", "cause"),
    [
        ("train roads", None, "set --cost-limit"),
        ("train rods --cost-limit 1", None, "no dataset at data/rods_0"),
        ("train roads --cost-limit 1", "data/roads_0", "no dataset at data/roads_0"),
        ("run roads --cost-limit 1", None, "unknown environment 'roads'"),
    ],
)
def test_what_is_missing_is_named(imported, capsys, line, removed, cause):
    if removed:
        Path(removed, "offline_buffer.npz").unlink()
    assert main(line.split()) == 2
    assert cause in capsys.readouterr().err
    assert not Path("checkpoints").exists()
