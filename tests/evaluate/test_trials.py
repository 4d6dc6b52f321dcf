import dataclasses
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import costa_jax
from costa_jax.adapt.agent import Agent, Choice, play
from costa_jax.evaluate.simulation import score_batch
from costa_jax.simulators.registry import make_robot_env
from tests.toys import snapshot

LIMITS = np.float32([2.12553301, 2.58048674, 1.50017156])
EVALUATION_KEYS = {"task", "held_out", "return", "cost", "normalized_cost", "episodes"}


@pytest.fixture(scope="module")
def run(smoke_job):
    return costa_jax.load_run(smoke_job / "run")


@pytest.mark.slow
def test_a_moved_run_without_its_data_gives_the_same_results(smoke_config, workspace):
    shutil.rmtree("data")
    shutil.move("run", "moved [1]")
    before = snapshot(workspace)
    stored = json.loads((workspace / "moved [1]/results.json").read_text())
    assert costa_jax.adapt_online(costa_jax.load_run("moved [1]")) == stored
    assert snapshot(workspace) == before
    assert costa_jax.run_job(smoke_config, out="moved [1]") == stored
    changed = [path for path, content in snapshot(workspace).items() if before[path] != content]
    assert {path.parent.name for path in changed} == {"report"}  # It shows the run's name.


@pytest.mark.slow
def test_held_out_tasks_trials_and_the_curve(run):
    results = costa_jax.adapt_online(
        run, ood=True, trials=2, episodes=1, curve_episodes=1, rule="paper", cost_limit=7
    )
    assert (results["rule"], results["method"], results["cost_limit"]) == ("paper", "costa", 7)
    assert [(row["task"], row["held_out"]) for row in results["tasks"]] == [
        (task, True) for task in (3, 4, 5)
    ]
    for row in results["tasks"]:
        assert row.keys() >= EVALUATION_KEYS | {"safe_fraction", "adaptation_cost"}
        assert (row["episodes"], row["dataset"], len(row["attempts"])) == (2, None, 4)
        assert row["attempts"][0].keys() >= {"return_after", "cost_after", "cumulative_cost"}


def test_evaluation_reports_the_episodes_that_it_ran(run, monkeypatch):
    def fixed_scores(env, agent, tasks, choices, keys):
        assert_allclose(choices.context, agent.offline_contexts[:, :2].reshape(6, -1))
        scores = score_batch(env, agent, tasks, choices, keys)
        return scores._replace(
            returns=100.0 * (tasks.limit[:, None] == LIMITS).argmax(1),
            costs=np.array([0, 25, 25, 26, 30, 70.0]),
        )

    monkeypatch.setattr("costa_jax.evaluate.evaluator.score_batch", fixed_scores)
    results = costa_jax.evaluate_run(run)
    assert "rule" not in results
    assert all(row.keys() >= EVALUATION_KEYS for row in results["tasks"])
    names = ("return", "cost", "normalized_cost", "safe_fraction")
    table = [[row[name] for name in names] for row in results["tasks"]]
    assert table == [[0, 12.5, 0.5, 1], [100, 25.5, 1.02, 0.5], [200, 50, 2, 0]]


def test_the_seed_changes_the_episodes(run):
    first, again, other = (costa_jax.evaluate_run(run, seed=seed)["tasks"] for seed in (1, 1, 2))
    assert first == again != other


def test_the_task_reaches_the_agent_only_through_costs_and_padding_not_at_all(run):
    agent, env = Agent.of(run.trainer, run.state), make_robot_env(run.config.env)
    keys = jnp.stack([jax.random.key(0)] * 2)
    episodes = play(env, agent, env.tasks([0, 2]), Choice(agent.offline_contexts[0, 0], 0.0), keys)
    assert_allclose(*episodes.steps.action)

    short = agent.embed(jax.tree.map(lambda x: x[:, :40], episodes.steps))
    padded = agent.embed(episodes.steps, episodes.valid.at[:, 40:].set(False))
    assert_allclose(padded, short, atol=1e-6)
    assert not np.allclose(agent.embed(episodes.steps, episodes.valid), short, atol=1e-3)


def test_an_environment_without_held_out_tasks_refuses_ood(run):
    config = dataclasses.replace(run.config, env="cheetah-walk-safe")
    other = run.with_config(config)
    with pytest.raises(costa_jax.InputError, match="no held-out tasks"):
        costa_jax.adapt_online(other, ood=True)
