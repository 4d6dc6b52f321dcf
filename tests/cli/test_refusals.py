"""What a command cannot do as asked, it refuses in a line, and it loses nothing."""

import copy
import dataclasses
import json
import re
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import costa_jax
from costa_jax import InputError, make_config
from costa_jax.cli import main
from costa_jax.config.settings import SETTINGS, as_settings
from costa_jax.datasets.action_range import scale_actions, scale_like
from costa_jax.datasets.storage import Log, dataset_path, write_log
from costa_jax.report.tables import describe_results
from costa_jax.runs import checkpoints
from costa_jax.runs.run_folder import RunFolder
from costa_jax.train.trainer import Trainer
from tests.toys import snapshot
from tests.worlds import SPEED_LOGS

TRAIN = "train cheetah-vel-safe --preset smoke --out run"
MINE = b"a year of work"


@pytest.fixture
def refusal(capsys):
    def refusal(command):
        capsys.readouterr()
        assert main(command.split()) == 2, command
        return capsys.readouterr().err.splitlines()[-1]

    return refusal


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("report run --out mine", "index.html"),
        ("report run --out mine", "paths.png"),
        ("export run --out mine", "policy.onnx"),
        ("export run --out mine", "encoder.jax"),
        ("export run --out mine", "export.json"),
        ("export run --out mine", "costa_adapter.py"),
        ("video run --out mine/film.gif", "film.gif"),
        ("data plot data --out mine/plot.png", "plot.png"),
        ("bench --preset smoke --out mine", "bench.json"),
        ("compare cheetah-vel-safe --preset smoke --out mine", "comparison.md"),
        ("sweep cheetah-vel-safe --preset smoke --policy.steps 1 2 --out mine", "sweep.png"),
        ("skills show skills.json --out mine/skills.png", "skills.png"),
    ],
)
def test_no_command_replaces_a_file_that_it_did_not_write(command, file, workspace, refusal):
    path = Path("mine", file)
    path.parent.mkdir()
    path.write_bytes(MINE)
    assert f"{path} is not a file that costa-jax wrote" in refusal(command)
    assert snapshot(path.parent) == {path: MINE}


def test_a_command_replaces_its_own_picture(workspace):
    for _ in range(2):
        assert main(["data", "plot", "data", "--out", "plot.png"]) == 0


def test_a_report_does_not_show_where_its_run_lies(smoke_job):
    page = (smoke_job / "run/report/index.html").read_text()
    assert "<h2>run</h2>" in page and smoke_job.name not in page


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{TRAIN}2 --policy.hidden 100000 100000", "at most 32768"),
        (f"{TRAIN}2 --policy.hidden {'32768 ' * 200}", "GiB of memory"),
        (f"{TRAIN}2 --cost-model.members 1e9", "its cost_model settings"),
        (f"{TRAIN}2 --seeds 1e6", "from 1 to 1024"),
        ("adapt run --trials 1e9", "at most 1000000"),
        ("adapt run --trials 1e6 --adapt.attempts 1e4 --adapt.curve-episodes 1e4", "GiB"),
        ("eval run --episodes 1e9", "at most 1000000"),
        ("bench --seeds 1e6", "from 1 to 1024"),
        ("bench --envs 1e9", "at most"),
        ("continual demo --seeds 1e6", "from 1 to 1024"),
        ("multi-agent train --eval-episodes 1e9", "at most"),
        (f"{TRAIN}2 --policy.steps 1.5", "invalid int value"),
    ],
)
def test_work_beyond_a_limit_is_refused_before_it_starts(command, cause, workspace, refusal):
    before = snapshot(workspace)
    assert cause in refusal(command)
    assert snapshot(workspace) == before


def another(setting, value):
    if setting.scalar is bool:
        return None
    if setting.choices:
        return next(x for x in setting.choices if x != value)
    if setting.scalar is str:
        return {"learner": "cpq", "adapt.rule": "paper", "signals": "8"}.get(setting.name, "a=1")
    first = value[0] if setting.is_list else value or 0
    steps = (1, -1) if setting.scalar is int else (0.125, -0.125)
    return next(str(first + x) for x in steps if setting.low <= first + x <= setting.high)


@pytest.mark.slow
def test_training_an_existing_run_refuses_each_flag_that_would_change_nothing(workspace, refusal):
    stored = as_settings(costa_jax.load_run("run").config)
    for name, setting in SETTINGS.items():
        if name not in ("env", "backend") and not name.startswith("loop."):
            flag = f"--{'no-' * (stored[name] is True)}{name.replace('_', '-')}"
            cause = refusal(f"{TRAIN} {flag} {another(setting, stored[name]) or ''}")
            assert re.search(f"{name}|the run in run has|cost-limit", cause), cause


@pytest.fixture
def puck(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for task, steps in enumerate(SPEED_LOGS):
        write_log(dataset_path(Path("data"), "puck", task), Log(steps, {}))
    return make_config("puck", "smoke", {"adapt.cost_limit": 5})


def run_out_of_memory(*_):
    raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory")


@pytest.mark.slow
def test_a_failed_start_does_not_block_the_corrected_command(puck, refusal, monkeypatch):
    train = "train puck --preset smoke --out run --cost-limit 5"
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train_chunk", run_out_of_memory)
        assert main([*train.split(), "--policy.batch-size", "1e5"]) == 1
    assert RunFolder.at("run").exists()
    assert main(train.split()) == 0
    assert costa_jax.load_run("run").config == puck
    assert "cost_limit = 5.0, not 9.0" in refusal(f"{train} --cost-limit 9")
    with pytest.raises(InputError, match="trained for a cost limit of 5, not 9"):
        costa_jax.train_offline(make_config("puck", "smoke", {"adapt.cost_limit": 9}), out="run")


@pytest.mark.slow
def test_runs_do_not_depend_on_jaxs_settings(puck):
    plain = costa_jax.train_offline(puck, "data", "plain")
    with (
        jax.enable_x64(),
        jax.default_prng_impl("rbg"),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        costa_jax.train_offline(puck, "data", "odd")
        opened = costa_jax.load_run("plain")
        action = costa_jax.Adapter(opened).act(np.ones(4))
    chex.assert_trees_all_equal(costa_jax.load_run("odd").state, opened.state, plain.state)
    assert action.dtype == np.float32
    np.testing.assert_array_equal(action, costa_jax.Adapter(plain).act(np.ones(4)))


def test_a_checkpoint_that_was_stored_under_other_settings_opens(tmp_path):
    stored = {"key": np.arange(4, dtype=np.uint32), "parts": [np.full(3, 0.5), np.array(7)]}
    wanted = {"key": np.uint32([0, 1]), "parts": [np.full(3, 0.5, "f"), np.array(7, np.int32)]}
    with checkpoints.checkpoint_writer(tmp_path) as save:
        save(1, stored)
    chex.assert_trees_all_equal(checkpoints.restore(tmp_path, 1, wanted), wanted, strict=True)


def spoilt(document, depth):
    """The document, with each part in turn replaced by something else."""
    yield from (None, "text", 3, [], [3], {})
    if depth and isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(min(len(document), 1)):
            for part in spoilt(document[key], depth - 1):
                changed = copy.copy(document)
                changed[key] = part
                yield changed


def use_manifest(folder):
    manifest = folder.read_manifest()
    str(manifest.trainer.problem), manifest.trainer.schedule.total_steps


def use_results(folder):
    if results := folder.read_results(40):
        describe_results(results)
        [attempt["cost"] + 1 for task in results["tasks"] for attempt in task["attempts"]]


def use_metrics(folder):
    assert all(np.isfinite(list(row.values())).all() for row in folder.read_metrics())


@pytest.mark.parametrize(
    ("name", "use", "depth"),
    [
        ("config.json", use_manifest, 2),
        ("results.json", use_results, 4),
        ("metrics.jsonl", use_metrics, 1),
    ],
)
def test_a_file_that_holds_something_else_is_named(name, use, depth, workspace):
    path = Path("run", name)
    text = path.read_text()
    document = json.loads(text.splitlines()[0] if name.endswith("l") else text)
    refused = 0
    for changed in spoilt(document, depth):
        path.write_text(f"{json.dumps(changed)}\n")
        try:
            use(RunFolder.at("run"))
        except InputError as error:
            refused += name in str(error)
    assert refused >= 6


def test_numbers_and_paths_may_come_in_any_usual_form(workspace, refusal):
    odd = {"seed": np.int64(3), "policy.steps": 1e5, "policy.hidden": np.array([8, 8])}
    odd |= {"standardize": np.False_, "policy.discount": np.float32(0.5)}
    plain = {"seed": 3, "policy.steps": 100_000, "policy.hidden": [8, 8]}
    plain |= {"standardize": False, "policy.discount": 0.5}
    first, second = (dataclasses.asdict(make_config("any", "smoke", x)) for x in (odd, plain))
    assert json.dumps(first) == json.dumps(second)
    assert "not 100000;" in refusal(f"{TRAIN} --policy.steps 1e5")
    assert "not -1000.0;" in refusal(f"{TRAIN} --adapt.least-useful-return -1e3")


@pytest.mark.parametrize("own", [{}, {"declared_actions": [-8, 8]}])
def test_a_priors_actions_mean_what_the_labelled_logs_do(own):
    steps = SPEED_LOGS[0]
    raw = steps._replace(action=4 * steps.action)
    labelled = scale_actions("labelled", Log(raw, {}), (-4, 4))
    for prior in (Log(raw, own), scale_actions("prior", Log(raw, own))):
        scaled = scale_like(labelled, "prior", prior).steps.action
        np.testing.assert_allclose(scaled, steps.action, atol=1e-6)
