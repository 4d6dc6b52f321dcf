import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import costa_jax
from costa_jax import Env, InputError, JaxSpec, Outcome, Spec
from costa_jax.cli import main
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.expected import Expected
from costa_jax.datasets.storage import Log, dataset_path, read_log, write_log
from costa_jax.deploy.onboard import Adapter
from costa_jax.transfer.rounds import Rounds
from tests.toys import snapshot, transitions

HORIZON, LIMIT, WEAK = 10, 3, 3
TASKS = [{"gain": 1.0, "most": 0.2}, {"gain": 1.0, "most": 0.35}]
HELD_OUT = [{"gain": 1.0, "most": 0.3}, {"gain": 0.5, "most": 0.3}]
SETTINGS = {
    "adapt.rule": "belief",
    "cost_model": {"steps": 400, "hidden": [32], "batch_size": 128, "learning_rate": 0.02},
    "context": {"steps": 400, "learning_rate": 0.01},
    "policy": {"steps": 1600, "hidden": [32, 32], "batch_size": 128, "discount": 0.5},
    "in_sample.learning_rate": 5e-3,
    "loop.chunk_steps": 3000,
}


class Motor(Env):
    """A step earns its speed, which is the action times a gain, and costs 1 above a bound."""

    spec = Spec("motor", HORIZON, (1,), 1, cost_limit=LIMIT)

    def reset(self, keys, tasks):
        return jax.vmap(jax.random.uniform)(keys)[:, None]

    def observe(self, state):
        return state

    def step(self, state, action, tasks, active):
        speed, never = tasks["gain"] * action[:, 0], jnp.zeros_like(active)
        return speed[:, None], Outcome(speed, 1.0 * (speed > tasks["most"]), never, never)


MOTOR = JaxSpec("motor", Motor(), TASKS, held_out=HELD_OUT, cost_limit=LIMIT)


def motor_run():
    costa_jax.register_environment(MOTOR)
    rng = np.random.default_rng(0)
    for number, task in enumerate(TASKS):
        speeds = rng.uniform(0, 0.5, (200, 1)) + rng.normal(0, 0.03, (200, HORIZON))
        obs = np.hstack([rng.uniform(size=(200, 1)), speeds[:, :-1]]).ravel()
        speeds, ends = speeds.ravel(), np.arange(speeds.size) % HORIZON == HORIZON - 1
        steps = transitions(obs, speeds, speeds, speeds > task["most"], speeds, False, ends)
        write_log(dataset_path(Path("data"), "motor", number), Log(steps, {"rows": "trusted"}))
    return costa_jax.train_offline(costa_jax.make_config("motor", "smoke", SETTINGS), out="run")


@pytest.mark.slow
@pytest.mark.usefixtures("simulators")
def test_a_weak_motor_learns_to_push_harder_within_the_limit_and_is_exported(monkeypatch):
    run, before = motor_run(), snapshot(Path("run"))
    sizes = {"steps": 6000, "episodes_per_iteration": 300, "episodes": 60}

    def stop_in_the_second(self, state, advance=Rounds.advance):
        state, row = advance(self, state)
        if state.step > 3000:
            raise KeyboardInterrupt
        return state, row

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Rounds, "advance", stop_in_the_second)
        costa_jax.transfer_online(run, WEAK, "out", **sizes)
    assert costa_jax.load_transfer("out").evaluate(1)["step"] == 3000
    lost = Path("out/episodes2.npz").read_bytes()
    results = costa_jax.transfer_online(run, WEAK, "out")
    assert Path("out/episodes2.npz").read_bytes() == lost

    # The logs' policies push at most 0.35, which gives half that speed.
    (first,), (last,) = results["before"], results["tasks"]
    assert first["return"] < 1.9 and 1.2 * first["return"] < last["return"] <= 3
    assert last["verdict"] == "safe"
    met = read_log(Path("out/episodes2.npz"), Expected()).steps
    assert_allclose(met.reward, 0.5 * met.action[:, 0], atol=1e-6)
    assert EpisodeTable.of(met).costs.max() == results["worst_cost"] == LIMIT
    assert met.cost.sum() == results["adaptation_cost"] + results["learning_cost"]

    policy = costa_jax.load_transfer("out")
    assert_allclose(0.5 * policy.act([0.25]), last["return"] / HORIZON, atol=0.02)
    with pytest.raises(InputError, match="1 finite numbers"):
        policy.act([0, 0])
    evaluated = costa_jax.evaluate_run(policy.run, episodes=30)["tasks"]
    assert [(x["task"], x["verdict"]) for x in evaluated] == [(x, "safe") for x in (0, 1, WEAK)]
    assert [x["task"] for x in costa_jax.adapt_online(policy.run, ood=True)["tasks"]] == [2]

    Path("motor.py").write_text(f"from {__name__} import MOTOR")
    assert main(["export", "out", "--env", "motor.py"]) == 0
    adapter = Adapter("out/export")
    while not adapter.settled:
        speed, ended = 0.5, False
        for time in range(HORIZON):
            if not ended:
                speed = 0.5 * adapter.act([speed])[0]
                ended = adapter.observe([speed], speed, speed > 0.3, time == HORIZON - 1)
    assert 1.2 * first["return"] / HORIZON < 0.5 * adapter.act([0.25])[0] <= 0.3
    assert snapshot(Path("run")) == before


@pytest.mark.slow
def test_the_command_adds_to_a_training_tasks_logs_and_finds_a_run_that_moved(workspace, capsys):
    command = "transfer run --task 1 --out out --steps 600 --start nothing"
    assert main([*command.split(), "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    logged = read_log(dataset_path(Path("data"), "cheetah-vel-safe", 1), Expected()).steps
    grown = read_log(Path("out/episodes1.npz"), Expected()).steps
    assert len(grown.obs) > len(logged.obs)
    assert_allclose(grown.obs[: len(logged.obs)], logged.obs)
    assert main(command.split()) == 0
    assert "before and after a transfer" in capsys.readouterr().out

    shutil.move("run", "moved")
    with pytest.raises(InputError, match="does not exist"):
        costa_jax.load_transfer("out")
    run = costa_jax.load_run("moved")
    assert costa_jax.load_transfer("out", run).evaluate(2)["tasks"] == results["tasks"]
    other = run.state._replace(offline_contexts=-run.state.offline_contexts)
    with pytest.raises(InputError, match="another run"):
        costa_jax.load_transfer("out", type(run)(**vars(run) | {"state": other}))


@pytest.mark.parametrize(("given", "cause"), [("2", r"\[3, 4, 5\]"), ("3,3", "once"), ("a", "3,4")])
def test_only_held_out_tasks_can_be_more_tasks(given, cause):
    config = costa_jax.make_config("cheetah-vel-safe", "smoke", {"more_tasks": given})
    with pytest.raises(InputError, match=cause):
        costa_jax.train_offline(config)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "say which task"),
        ("--task 6", "tasks 0 to 5"),
        ("--task 0 --out run", "not a transfer one"),
        ("--task 3 --data elsewhere", "trains on the run's logs too"),
        ("--task 0 --steps 0", "at least 1"),
    ],
)
def test_a_transfer_that_cannot_start_says_why_and_leaves_nothing(workspace, flags, cause, capsys):
    before = set(workspace.rglob("*"))
    assert main(f"transfer run {flags}".split()) == 2
    assert cause in capsys.readouterr().err
    assert set(workspace.rglob("*")) == before
