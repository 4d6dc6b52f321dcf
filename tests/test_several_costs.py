"""Several costs with limits of their own, and costs that differ in size."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import costa_jax
from costa_jax.adapt.agent import Agent
from costa_jax.cli import main
from costa_jax.datasets.limit import Limit
from costa_jax.evaluate.encoder_probe import nearest_task
from costa_jax.evaluate.figures import describe_scores
from costa_jax.train.problem import Problem
from costa_jax.train.trainer import Trainer
from costa_jax.verdict import Ending
from tests.toys import ACTIONS, EXAMPLES, QUICK, scores_of, train, transitions

LIMIT = Limit.of({"bumps": 1, "heat": 40})
TWO_COSTS = f"""
import jax.numpy as jnp
from costa_jax import Family, Robot

ROVER = Family(
    "two-costs",
    Robot({str(EXAMPLES / "rover.xml")!r}),
    observe=lambda state: state.qvel,
    reward=lambda task, motion: motion.after.qvel[0],
    cost=lambda task, motion: {{"wear": task, "time": jnp.float32(1)}},
    tasks=[0.125, 0.5],
    cost_limit={{"wear": 2, "time": 50}},
    horizon=10,
)
"""


def test_one_cost_over_its_limit_makes_the_verdict_though_the_other_has_room():
    costs = np.array([[[0, 30], [3, 0], [1, 40], [2, 10]]], float)
    row = describe_scores(scores_of(costs, several=True), LIMIT, Ending(1, 1, 0))
    assert row["costs"] == {"bumps": 1.5, "heat": 20}
    assert row["safe_fraction"] == 0.5
    assert row["normalized_cost"] == 1.5


@pytest.fixture(scope="module")
def tolls():
    """An action earns itself, heats above 0 and bumps above 0.5. Task 1 heats four times more."""
    obs = np.random.default_rng(1).normal(size=len(ACTIONS))
    costs = [np.stack([2 * (ACTIONS > 0.5), heat * (ACTIONS > 0)], 1) for heat in (5, 20)]
    logs = [transitions(obs, ACTIONS, ACTIONS)._replace(cost=np.float32(x)) for x in costs]
    settings = QUICK | {
        "cost_model": {"steps": 600, "batch_size": 64, "hidden": [16], "learning_rate": 0.02},
        "context": {"steps": 200, "learning_rate": 0.01, "saturation_weight": 0.1},
        "policy": QUICK["policy"] | {"steps": 400},
        "in_sample": {"bold_limit": 1.5, "learning_rate": 0.01},
    }
    config = costa_jax.make_config("tolls", "smoke", settings)
    trainer = Trainer.of(config, Problem(2, 1, 1, *LIMIT).sized_by(logs), len(obs))
    return Agent.of(trainer, train(trainer, logs)), logs


@pytest.mark.slow
def test_the_cost_models_tell_tasks_apart_by_the_size_of_a_cost(tolls):
    agent, logs = tolls
    for task, log in enumerate(logs):
        foreseen = np.asarray(agent.foresee(log))[:, ACTIONS > 0.1]
        assert np.median(foreseen[task]) > 0.8
        assert foreseen[1 - task].max() < 0.02
        params = jax.tree.map(lambda x, task=task: x[task], agent.cost_model_params)
        labels = agent.stages["cost_model"].label(params, agent.normalizer.prepare(log))
        clear = (np.abs(ACTIONS) > 0.1) & (np.abs(ACTIONS - 0.5) > 0.1)
        assert_allclose(labels[clear], log.cost[clear], rtol=0.2)


def test_so_does_the_encoder(tolls):
    agent, logs = tolls
    for task, log in enumerate(logs):
        contexts = jax.tree.map(lambda x: x.reshape(20, 100, *x.shape[1:]), log)
        assert (nearest_task(agent, contexts) == task).all()


def test_the_bold_end_spends_the_lenient_cost_and_avoids_the_strict_one(tolls):
    agent, _ = tolls
    choice = costa_jax.Choice(agent.offline_contexts[0].mean(axis=0), jnp.ones(5))
    actions = agent.act(jnp.linspace(-1, 1, 5)[:, None], choice)
    assert ((actions > 0.1) & (actions < 0.5)).all()


@pytest.mark.slow
def test_a_robot_with_two_costs_goes_from_collection_to_the_verdict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "robot.py").write_text(TWO_COSTS)
    assert main(["run", "robot.py", "--preset", "smoke", "--out", "run"]) == 0
    table = capsys.readouterr().out
    assert "(limit 50)" in table
    assert table.count("UNSAFE") == 1
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert [x["costs"] for x in results["tasks"]] == [{"time": 10, "wear": x} for x in (1.25, 5)]

    def verdicts(*flags):
        assert main(["adapt", "run", "--env", "robot.py", "--json", *flags]) == 0
        return [x["safe_fraction"] for x in json.loads(capsys.readouterr().out)["tasks"]]

    assert verdicts("--cost-limits", "wear=5") == [1, 1]
    assert verdicts("--cost-limits", "time=9", "--rule", "paper") == [0, 0]
    assert main(["adapt", "run", "--env", "robot.py", "--cost-limit", "9"]) == 2
