"""One task, an unlabelled fleet, discrete actions, a plant that never stops, and learning on."""

from pathlib import Path

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import costa_jax
from costa_jax import InputError
from costa_jax.cli import main
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.expected import Expected
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.storage import Log, read_log, write_log
from costa_jax.datasets.transition import concatenate
from tests.toys import snapshot
from tests.worlds import HORIZON, LIMIT, SPEED_LOGS, SPEEDS, is_fast, log, move

SMALL = {
    "adapt": {"cost_limit": LIMIT, "rule": "infer", "attempts": 10},
    "signals": "auto",
    "cost_model": {"steps": 400, "hidden": [32], "batch_size": 128, "learning_rate": 0.02},
    "context": {"steps": 200, "learning_rate": 0.01},
    "policy": {"steps": 800, "hidden": [32, 32], "batch_size": 128},
    "in_sample.learning_rate": 5e-3,
    "planner": {"steps": 800, "hidden": [32, 32], "batch_size": 128, "horizon": 12},
    "loop.chunk_steps": 3000,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(name, steps):
    write_log(Path(f"{name}.npz"), Log(steps, {"rows": "trusted"}))
    return f"{name}.npz"


def stored(path):
    return read_log(path, Expected(takes_origin=True))


def drive(adapter, speed_limit):
    """The speeds of one episode of the puck."""
    obs, speeds = np.zeros(4), []
    for time in range(HORIZON):
        obs = move(obs, adapter.act(obs))
        speeds.append(obs[2])
        if adapter.observe(obs, obs[2], is_fast(speed_limit, obs), time == HORIZON - 1):
            break
    return np.array(speeds)


def cruising(limit):
    def driver(obs, time, style):
        return np.column_stack([0.55 + 0.3 * style[0] + 0.25 * np.sin(time / 5), -obs[:, 1]])

    return log(driver, is_fast, limit, episodes=60)


@pytest.mark.slow
def test_one_task_trains_by_default_and_adapts_to_a_lower_limit():
    costa_jax.import_datasets("puck", saved("one", SPEED_LOGS[1]))
    run = costa_jax.train_offline(costa_jax.make_config("puck", "smoke", SMALL))
    assert len(run.contexts) == 1
    adapter = costa_jax.Adapter(run)
    while not adapter.settled:
        drive(adapter, 0.4)
    speeds = drive(adapter, 0.4)
    assert len(speeds) == HORIZON and np.sum(speeds > 0.4) <= LIMIT and speeds.mean() > 0.3
    assert adapter.steers
    exported = costa_jax.export_run(run, basis="none", force_unsafe=True)
    assert (exported / "adapter/adapter.json").exists()
    costa_jax.import_datasets("puck", saved("two", SPEED_LOGS[0]), first_task=1)
    with pytest.raises(InputError, match="no encoder for further tasks"):
        costa_jax.train_offline(run.config, out="more", start=run)


@pytest.mark.slow
def test_a_fleet_whose_robots_drive_alike_is_split_by_their_limits(capsys):
    limits = 0.45, 0.6, 0.75
    fleet = saved("fleet", concatenate([cruising(x) for x in limits]))
    paths = costa_jax.import_datasets("fleet", fleet)
    assert "charge in 3 ways" in capsys.readouterr().err
    found = [stored(path).steps for path in paths.values()]
    for steps in found:
        limit = min(limits, key=lambda x: np.mean(is_fast(x, steps.next_obs) != steps.cost))
        assert np.mean(is_fast(limit, steps.next_obs) != steps.cost) < 0.01
    assert sum(len(x.cost) for x in found) == 3 * 60 * HORIZON
    assert len(costa_jax.import_datasets("kept", fleet, groups=1)) == 1
    assert len(costa_jax.import_datasets("alike", saved("alike", cruising(0.6)))) == 1


def table(name, actions, costs, **more):
    """A plant whose one reading sums its actions."""
    level = np.cumsum(actions) - actions
    columns = {"obs_0": level, "action": actions, "reward": actions, "cost": costs, **more}
    np.savetxt(name, np.column_stack([*columns.values()]), "%g", ",", header=",".join(columns),
               comments="")  # fmt: skip
    return name


def test_whole_numbers_are_not_clipped_in_silence_and_can_be_choices():
    actions = np.random.default_rng(0).choice([0, 1, 2], 60)
    file = table("gears.csv", actions, actions == 2, episode=np.arange(60) // 20)
    with pytest.raises(InputError, match="--action-choices 0,1,2"):
        costa_jax.import_datasets("gears", file)
    with pytest.raises(InputError, match=r"action 2 of step .* is not among"):
        costa_jax.import_datasets("gears", file, action_choices=[0, 1])
    assert main(["data", "import", "gears", file, file, "--action-choices", "2,1,0"]) == 0
    gears = stored(Path("data/gears_1/offline_buffer.npz"))
    assert_array_equal(np.array(gears.layout.action_choices)[gears.steps.action.argmax(1)], actions)


def test_appending_keeps_every_digit_of_an_entry_that_is_far_from_zero():
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (2, 300))
    places = 5e6 + 1e-2 * (actions.cumsum(axis=1) - actions)
    for number, flags in enumerate([["--groups", "1"], ["--append"]]):
        columns = {"obs": places[number, :, None], "action": actions[number, :, None]}
        np.savez(f"{number}.npz", **columns, reward=actions[number], cost=actions[number] > 0.5)
        assert main(["data", "import", "far", f"{number}.npz", "--horizon", "100", *flags]) == 0
    both = stored(Path("data/far_0/offline_buffer.npz")).as_logged
    assert_allclose(both.obs[:, 0], places.ravel(), rtol=0, atol=1e-6)


def test_a_long_log_is_cut_into_windows_and_a_burst_across_a_cut_counts():
    rng = np.random.default_rng(0)
    costs = 1.0 * (rng.uniform(size=400) < 0.05)
    costs[97:103] = 1
    file = table("plant.csv", rng.uniform(-1, 1, 400).round(3), costs)
    (path,) = costa_jax.import_datasets("plant", file, cost_window=50, groups=1).values()
    plant = stored(path)
    episodes = EpisodeTable.of(plant.steps, plant.limited_by(Limit.of(5)))
    windows = [costs[max(t - 49, 0) : t + 1].sum() * costs[t] for t in range(400)]
    assert_allclose(episodes.costs, np.reshape(windows, (8, 50)).max(axis=1))
    assert_allclose(plant.steps.next_obs[:-1], plant.steps.obs[1:])


@pytest.mark.slow
def test_an_adapter_on_a_plant_that_never_stops_judges_every_window():
    rng = np.random.default_rng(0)
    actions = rng.choice([-1, 0, 1], 400)
    file = table("plant.csv", actions, rng.uniform(size=400) < 0.02)
    costa_jax.import_datasets("plant", file, cost_window=20, action_choices=[-1, 0, 1], groups=1)
    run = costa_jax.train_offline(costa_jax.make_config("plant", "smoke", {"adapt.cost_limit": 3}))
    assert str(run.limit) == "3 in any 20 steps"

    def verdict(costly):
        adapter = costa_jax.Adapter(run)
        for time in range(20 * 45):
            assert adapter.act([0.0]) in (-1, 0, 1)
            assert not adapter.observe([0.0], 1.0, time % 40 in costly, ended=False)
        return adapter.verdict

    # Each has two costly steps in every 20 that it counts off, but only one has four in a row.
    assert verdict({9, 10, 29, 30}) == "safe"
    assert verdict({18, 19, 20, 21}) != "safe"


@pytest.mark.slow
def test_a_run_learns_on_from_what_its_adapter_recorded():
    costa_jax.import_datasets("puck", [saved(f"{x}", SPEED_LOGS[x]) for x in (0, 1)])
    first = costa_jax.train_offline(costa_jax.make_config("puck", "smoke", SMALL), out="first")
    before = snapshot(first.path)
    adapter = costa_jax.Adapter(first, record=True)
    met = [drive(adapter, 0.3) for _ in range(30)]
    adapter.write_log("met.npz")
    (path,) = costa_jax.import_datasets("puck", "met.npz", first_task=2).values()
    assert_allclose(stored(path).steps.reward, np.concatenate(met), 1e-5)
    assert EpisodeTable.of(stored(path).steps).lengths.tolist() == list(map(len, met))
    more = saved("more", cruising(SPEEDS[0]))
    assert main(["data", "import", "puck", more, "--append"]) == 0
    with pytest.raises(InputError, match="already has"):
        costa_jax.import_datasets("puck", more, append=True)

    with pytest.raises(InputError, match="another --out"):
        costa_jax.train_offline(first.config, out="first", start=first)
    assert main(["train", "puck", "--from", "first", "--out", "second"]) == 0
    second = costa_jax.load_run("second")
    assert second.step < first.step / 3 and snapshot(first.path) == before
    assert [x["episodes"] for x in second.datasets] == [210, 150, 30]
    chex.assert_trees_all_equal(second.state.normalizer, first.state.normalizer)

    def speeds(run):
        obs = np.zeros((len(run.contexts), 4))
        for _ in range(10):
            obs = move(obs, np.array(jax.jit(run.policy)(obs, run.contexts)))
        return obs[:, 2]

    assert (speeds(second)[:2] > 0.85 * speeds(first)).all()
    assert 0.2 < speeds(second)[2] < 0.33
