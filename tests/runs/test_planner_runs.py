"""Runs with a planner are stored whole, and a run without one cannot be asked for it."""

import json

import chex
import pytest

import costa_jax
from costa_jax.cli import main
from costa_jax.datasets.storage import Log, dataset_path, write_log
from tests.worlds import LIMIT, SPEED_LOGS

INFERS = {"signals": "auto", "adapt.rule": "infer", "planner.steps": 200, "planner.batch_size": 64}


@pytest.fixture
def train(tmp_path):
    for task, steps in enumerate(SPEED_LOGS):
        write_log(dataset_path(tmp_path / "data", "puck", task), Log(steps, {}))

    def train(name, settings):
        config = costa_jax.make_config("puck", "smoke", {"adapt.cost_limit": LIMIT, **settings})
        return costa_jax.train_offline(config, tmp_path / "data", tmp_path / name)

    return train


@pytest.mark.slow
def test_the_planners_models_are_restored_and_leave_the_policy_alone(train):
    plain = train("plain", {})
    run = train("steered", INFERS)
    restored = costa_jax.load_run(run.path)
    assert restored.trainer.problem.planning == run.trainer.problem.planning
    chex.assert_trees_all_equal(restored.state, run.state)
    models = {name: run.state.models[name] for name in plain.state.models}
    alone = run.state._replace(step=plain.state.step, models=models)
    chex.assert_trees_all_close(alone, plain.state, atol=1e-5)

    with pytest.raises(costa_jax.InputError, match="has signals = none, not auto"):
        train("plain", INFERS)
    with pytest.raises(costa_jax.InputError, match="signals"):
        train("steered", {"signals": "0"})


@pytest.mark.slow
def test_the_export_command_takes_a_constraint_from_a_file(train, tmp_path, capsys):
    run = train("steered", INFERS)
    file = tmp_path / "mine.py"
    export = ["export", str(run.path), "--basis", "none", "--constraint", str(file)]
    export.append("--force-unsafe")
    file.write_text("limit = 0.4")
    assert main(export) == 2 and "must define" in capsys.readouterr().err
    file.write_text("def constraint(obs, next_obs):\n    return next_obs[2] > 0.4")
    assert main(export) == 0
    about = json.loads((run.path / "export/adapter/adapter.json").read_text())
    assert about["identity"]["constraint"] != "none"

    export[1] = str(train("plain", {}).path)
    assert main(export) == 2 and "no planner" in capsys.readouterr().err
