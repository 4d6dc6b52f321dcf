"""Checkpoints, resuming and failures, on real run folders."""

import json
import shutil
import signal
import subprocess
import time

import chex
import jax.numpy as jnp
import pytest

import costa_jax
from costa_jax.config.settings import override
from costa_jax.runs import checkpoints
from costa_jax.train.trainer import Trainer
from tests.runs.runs import TRAIN, assert_same_as_unbroken, spoil_chunk


def interrupt(_):
    raise KeyboardInterrupt


def test_one_trace_serves_a_run_its_resume_and_other_numbers(smoke_config, workspace, monkeypatch):
    # An unused size keeps other tests' compiled code from serving.
    config, traces, chunk = override(smoke_config, {"loop.seeds_at_once": 3}), [], Trainer._chunk
    monkeypatch.setattr(Trainer, "_chunk", lambda *inputs: traces.append(1) or chunk(*inputs))
    with monkeypatch.context() as patch:
        spoil_chunk(patch, 20, interrupt)
        with pytest.raises(KeyboardInterrupt):
            costa_jax.train_offline(config, out="again")
    assert costa_jax.load_run("again").step == 20
    assert costa_jax.train_offline(config, out="again").step == 40
    assert_same_as_unbroken("again")
    numbers = {"in_sample.learning_rate": 0.1, "policy.steps": 25, "loop.chunk_steps": 20}
    assert costa_jax.train_offline(override(config, numbers), out="other").step == 45
    assert len(traces) == 1


@pytest.mark.slow
def test_a_process_killed_while_saving_resumes_to_the_same_parameters(smoke_config, workspace):
    saves = workspace / "killed" / "checkpoints"
    with subprocess.Popen([*TRAIN, "--out", "killed"]) as process:
        while process.poll() is None and not any(saves.glob("[23]0*")):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert checkpoints.latest_step(saves) < 40
    costa_jax.train_offline(smoke_config, out="killed")
    assert_same_as_unbroken("killed")


@pytest.mark.parametrize("has_whole_step", [True, False])
def test_what_a_kill_leaves_behind_is_not_picked_up(smoke_config, workspace, has_whole_step):
    saves = shutil.copytree("run", workspace / "torn") / "checkpoints"
    partial = (saves / "40").rename(saves / "40.orbax-checkpoint-tmp")
    shutil.rmtree(partial / "default")
    if has_whole_step:
        (saves / "20/default").mkdir(parents=True)  # An old step, half deleted.
    else:
        shutil.rmtree(saves / "30")
    with (workspace / "torn/metrics.jsonl").open("a") as file:
        file.write('{"step": 5')
    costa_jax.train_offline(smoke_config, out="torn")
    assert_same_as_unbroken("torn")
    assert sorted(path.name for path in saves.iterdir()) == ["30", "40"]


@pytest.mark.slow
def test_a_diverged_run_stops_and_keeps_its_last_good_state(smoke_config, workspace, monkeypatch):
    def poison(state):
        return state._replace(normalizer=state.normalizer._replace(mean=jnp.full(20, jnp.nan, "f")))

    spoil_chunk(monkeypatch, 20, poison)
    with pytest.raises(costa_jax.DivergenceError, match="steps 21 to 30: policy/actor_loss"):
        costa_jax.train_offline(smoke_config, out="diverged")
    run = costa_jax.load_run("diverged")
    assert run.step == 20
    chex.assert_tree_all_finite(run.state)


def test_a_run_resumes_on_its_data_whatever_would_be_collected_now(smoke_config, workspace):
    shutil.rmtree(shutil.copytree("run", workspace / "begun") / "checkpoints/40")
    costa_jax.train_offline(override(smoke_config, {"collect.steps": 999_000}), out="begun")
    assert_same_as_unbroken("begun")


def test_metrics_hold_only_the_stages_that_ran(smoke_job):
    rows = map(json.loads, (smoke_job / "run/metrics.jsonl").read_text().splitlines())
    stages = {row.pop("step"): {name.split("/")[0] for name in row} for row in rows}
    assert stages == {10: {"cost_model"}, 20: {"context"}, 30: {"policy"}, 40: {"policy"}}
