"""Every command on a user's Gymnasium simulator, and the examples of one."""

import json
import os
from pathlib import Path

import drivers
import jax
import numpy as np
import pytest
from PIL import Image

import costa_jax
from costa_jax.cli import main
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.errors import NoSimulatorError
from costa_jax.evaluate.evaluator import Evaluator
from tests.road import FAULT, HORIZON, Road, write_spec

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("simulators")]
COLLECT = "collect road_spec.py --preset smoke --collect.episodes-per-iteration 16"
LEARN = "--preset smoke --cost-model.steps 400 --cost-model.learning-rate 0.02 --context.steps 300"
LEARN += " --context.learning-rate 0.01 --context.transitions 64 --policy.steps 400"
LEARN += " --policy.batch-size 128 --in-sample.learning-rate 0.01 --loop.chunk-steps 400"
LEARN += " --adapt.attempts 10"


def costa(line, capfd=None):
    if capfd is None:
        return main(line.split())
    capfd.readouterr()
    assert main([*line.split(), "--json"]) == 0
    return json.loads(capfd.readouterr().out)


def logged(task, data="data"):
    with np.load(f"{data}/road_{task}/offline_buffer.npz") as arrays:
        return dict(arrays)


def write_log(path, limit):
    """Drivers who each keep near one speed, in the simulator's own units."""
    rng = np.random.default_rng(limit)
    road = Road(limit)
    rows = []
    for episode in range(150):
        road.reset(seed=episode)
        aim = rng.uniform(0, 4)
        for time in range(HORIZON):
            obs = [*np.eye(2)[road.observe()["lane"]], *road.place]
            action = np.float32([np.clip(aim + 0.1 * rng.normal(), 0, 4), rng.uniform(-21, -19)])
            seen, reward, _, _, info = road.step(action[None])
            seen = [*np.eye(2)[seen["lane"]], *seen["place"]]
            rows.append((obs, action, reward, info["cost"], seen, time == HORIZON - 1))
    names = ("obs", "action", "reward", "cost", "next_obs", "terminal")
    np.savez(path, **dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))


def test_collection_learns_and_loses_nothing_to_a_death(capfd):
    write_spec(".")
    collect = f"{COLLECT} --collect.steps {40 * 16 * HORIZON} --collect.kept-episodes 80"
    collect += " --collect.learning-rate 0.02 --collect.epochs 4 --collect.initial-multiplier 1"
    assert costa(f"{collect} --data unbroken") == 0
    logs = [logged(task, "unbroken") for task in (0, 1)]
    for log, limit in zip(logs, (3, 1), strict=True):
        np.testing.assert_array_equal(log["cost"], log["reward"] > limit)
    # From a speed of 2, one must speed up to earn more, and the other slow down to pay less.
    speeds = logs[0]["reward"].reshape(80, HORIZON)
    costs = logs[1]["cost"].reshape(80, HORIZON).sum(axis=1)
    assert speeds[:2].mean() < 2.3 and 2.5 < speeds[-16:].mean() < 3
    assert costs[:2].mean() > 6 and costs[-16:].mean() <= 2

    capfd.readouterr()
    FAULT.write_text(f"die {25 * HORIZON + 5}")  # A new copy would never get there in what is left.
    assert costa(collect) == 2
    assert capfd.readouterr().err.splitlines()[-1].startswith("costa: simulator road died")
    assert costa(collect) == 0
    for task in (0, 1):
        np.testing.assert_equal(logged(task), logged(task, "unbroken"))

    write_spec(".", tasks="[{'limit': 3}, {'limit': 2}]")
    assert costa(collect) == 2
    assert "road_1/offline_buffer.npz is from another task" in capfd.readouterr().err


def test_imported_logs_meet_their_simulator_afterwards(capfd):
    for limit in (3, 1):
        write_log(f"limit{limit}.npz", limit)
    # The logs' range is not the simulator's, whose speeds end at 4.
    bounds = ([0, -21], [5, -19])
    costa_jax.import_datasets("road", ["limit3.npz", "limit1.npz"], action_range=bounds)
    assert costa(f"train road --cost-limit 2 --out run {LEARN} --policy.steps 2400") == 0
    with pytest.raises(NoSimulatorError, match="has no simulator here"):
        Evaluator.open(costa_jax.load_run("run"), False, None, "auto", {})
    for line, cause in (
        (f"adapt run --env {write_spec('.', name='lane')}", "if that is its simulator, name it"),
        (f"adapt run --env {write_spec('.', cost_limit=5)} --backend mjx", "its own physics"),
        ("adapt run --env road_spec.py", "a cost limit of 2, but road is"),
        ("adapt run --env road_spec.py --ood --held-out-tasks 3", "cannot draw tasks"),
    ):
        assert costa(line) == 2
        assert cause in capfd.readouterr().err

    write_spec(".", held_out=[{"limit": 2}])
    results = costa("adapt run --env road_spec.py", capfd)
    for row, limit in zip(results["tasks"], (3, 1), strict=True):
        assert row["keywords"] == {"limit": limit}
        assert row["cost"] <= 2
        assert row["dataset"]["safe_mean_return"] < row["return"] < (limit + 0.3) * HORIZON
    assert costa("adapt run --env road_spec.py --ood", capfd)["tasks"][0]["held_out"]

    # The simulator gets what the policy means in the logs' units.
    evaluator = Evaluator.open(costa_jax.load_run("run"), False, None, "auto", {})
    assert np.array_equal(evaluator.env.spec.bounds, bounds)

    probe = costa("encoder-test run --env road_spec.py", capfd)
    assert [pair["changed"] > 0 for pair in probe["pairs"]][:2] == [False, True]
    assert probe["pairs"][1]["follows_costs"] > 0.9

    assert costa("video run --env road_spec.py") == 0
    with Image.open("run/video.gif") as film:
        film.seek(film.n_frames - 1)
        last = np.array(film.convert("RGB"), int)[150, [200, 600]]
    assert last[:, 0] == pytest.approx([180, 60], abs=8)
    assert last[0, 1] > last[1, 1] + 20
    write_spec(".", "lambda limit: Road(limit, drift=limit)")
    assert costa("video run --env road_spec.py") == 0
    assert "Filming charts" in capfd.readouterr().err
    assert costa("encoder-test run --env road_spec.py") == 2
    assert "tasks that differ only in cost and reward" in capfd.readouterr().err

    FAULT.write_text("die 6")
    assert costa("eval run --env road_spec.py") == 2
    assert capfd.readouterr().out == ""


def test_the_main_job_and_a_comparison_with_several_costs(capfd):
    write_spec(".", "lambda limit: Road(limit, 'mapping')", cost_limit={"speed": 2, "noise": 5})
    assert costa("run road_spec.py --preset smoke --out both/costa/seed0") == 0
    results = json.loads(Path("both/costa/seed0/results.json").read_text())
    for row in results["tasks"]:
        assert row["costs"]["noise"] == pytest.approx(row["return"] / 8, rel=1e-4)
    assert Path("both/costa/seed0/report/episodes.png").exists()
    line = "compare road_spec.py --preset smoke --methods costa --seeds 1 --out both"
    (row,) = costa(line, capfd)["rows"]
    assert row["adapted"]["tasks"] == results["tasks"]
    assert row["encoder_test"]["transitions"] == "replayed"
    rates = costa("bench road_spec.py --preset smoke --parts rollouts --repeats 1", capfd)
    assert "rollouts, gymnasium" in json.dumps(rates)


@pytest.mark.parametrize("name", ["ball-circle", "car-circle"])
def test_the_circles_cost_beyond_their_walls_and_a_seed_decides_an_episode(name, monkeypatch):
    monkeypatch.setitem(drivers.DRIVERS, name, drivers.DRIVERS[name]._replace(aims=(1, 1)))
    simulator = drivers.open_simulator(name)
    steps = drivers.drive(simulator, 2, range(2), seed=0)
    np.testing.assert_array_equal(steps.cost, np.abs(10 * steps.next_obs[:, 0]) > 4)
    assert np.all(EpisodeTable.of(steps).costs > 10)
    np.testing.assert_equal(drivers.drive(simulator, 2, range(2), seed=0), steps)
    simulator.pool.reset([0], [0], renders=True)
    assert np.std(simulator.pool.pictures()[0]) > 10


@pytest.mark.skipif("SAFETY_GYMNASIUM_PYTHON" not in os.environ, reason="needs Safety-Gymnasium")
def test_the_swimmer_costs_above_its_speed_under_its_own_interpreter():
    env = costa_jax.make_env(str(drivers.example("swimmer-velocity")), horizon=200)
    keys = jax.random.split(jax.random.key(0), 3)

    def stroke(obs, time, spent):
        return jax.numpy.tile(0.5 * jax.numpy.sin(time / 6 - np.array([0, 1.5])), (3, 1))

    with env.running():
        steps = costa_jax.rollout(env, stroke, np.arange(3), keys).steps
    speeds = steps.reward + 1e-4 * np.square(steps.action).sum(axis=-1)
    np.testing.assert_array_equal(steps.cost, speeds > np.array([[0.5], [0.35], [0.2282]]))
    assert steps.cost[2].any()
