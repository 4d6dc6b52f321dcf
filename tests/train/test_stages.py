"""A user's own stage, from its schedule to the export."""

import json

import jax.numpy as jnp
import numpy as np
import pytest

import costa_jax
from costa_jax.cli import main
from costa_jax.config.plugins import RULES, STAGES
from costa_jax.datasets.device import stack_tasks
from costa_jax.deploy import onboard
from costa_jax.scripts import run_script
from costa_jax.train.schedule import Window
from tests.deploy.robot import drive
from tests.deploy.runs import assert_same
from tests.toys import EXAMPLES, fork, toy_trainer

LOGS = [fork(toll=0), fork(toll=3)]


@pytest.fixture(autouse=True)
def no_plugins(monkeypatch):
    for registry in (STAGES, RULES):
        monkeypatch.setattr(registry, "added", {})


def counter(*needed):
    class Counter(costa_jax.Stage):
        """It adds 1 to its state, and the states of those that it needs."""

        needs = needed

        def init(self, key):
            return jnp.float32(0)

        def update(self, state, batch, inputs):
            return state + 1 + sum(x.state for x in inputs.others.values()), {}

    return Counter


def test_stages_run_after_those_that_they_need_and_read_them():
    costa_jax.register_stage("first", counter())
    costa_jax.register_stage("second", counter("first"))
    trainer = toy_trainer(LOGS, 1, {}, more=["second"])
    windows = trainer.schedule.windows
    assert windows["first"] == windows["policy"]
    assert windows["second"] == Window(windows["first"].stop, windows["first"].steps)

    data = stack_tasks(LOGS, 1)
    state = trainer.stages.init().with_models(first=jnp.float32(5))
    after, _ = trainer.step(state, data, ["first", "second"])
    assert (after.models["first"], after.models["second"]) == (6, 6)


def test_a_stage_that_nothing_needs_is_not_trained_and_a_circle_is_refused():
    costa_jax.register_stage("hen", counter("egg"))
    costa_jax.register_stage("egg", counter("hen"))
    assert "hen" not in toy_trainer(LOGS, 1, {}).stages.by_name
    with pytest.raises(costa_jax.InputError, match="hen needs egg needs hen"):
        toy_trainer(LOGS, 1, {}, more=["hen"])


def test_a_rule_whose_stage_a_run_lacks_is_refused(smoke_job):
    run_script(EXAMPLES / "own_stage.py")
    with pytest.raises(costa_jax.InputError, match="did not train the stage outcomes"):
        costa_jax.Adapter(costa_jax.load_run(smoke_job / "run"), rule="best-fit")


@pytest.mark.slow
def test_the_example_learns_and_works_in_the_main_job_and_in_the_export(workspace):
    plugin = ["--plugin", str(EXAMPLES / "own_stage.py")]
    job = ["cheetah-vel-safe", "--preset", "smoke", "--policy.steps", "200", "--out", "own"]
    assert main(["run", *job, *plugin, "--rule", "best-fit"]) == 0
    rows = map(json.loads, (workspace / "own/metrics.jsonl").read_text().splitlines())
    losses = [row["outcomes/loss"] for row in rows if "outcomes/loss" in row]
    assert losses[-1] < 0.7 * losses[0]

    assert main(["export", "own", *plugin, "--basis", "none", "--force-unsafe"]) == 0
    adapters = onboard.Adapter("own/export"), costa_jax.Adapter(costa_jax.load_run("own"))
    exported, ours = ([drive(x, turn, obs_size=20) for turn in range(4)] for x in adapters)
    assert_same(exported, ours)
    assert np.any(adapters[1]._memory["state_0"] != 0)
