"""Tasks that are drawn from a family, from the draw to the commands that use them."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import stats

import costa_jax
from costa_jax.adapt.agent import Agent
from costa_jax.adapt.rule import make_rule
from costa_jax.bench.workloads import random_data
from costa_jax.cli import main
from costa_jax.collect.loop import COLLECTORS, _iterate
from costa_jax.datasets.fields import Expected
from costa_jax.datasets.storage import read_log
from costa_jax.envs_mjx.robots.cheetah import CHEETAH_VEL
from costa_jax.envs_mjx.sketch import HEIGHT, WIDTH
from costa_jax.evaluate.simulation import adapt_batch
from costa_jax.runs.run_folder import run_folder
from costa_jax.simulators.logs import read_logs, stored_as
from costa_jax.simulators.registry import FAMILIES, make_robot_env, tasks_of
from costa_jax.simulators.tasks import Draw, TaskSet
from costa_jax.train.problem import Problem
from costa_jax.train.trainer import Trainer

VEL = CHEETAH_VEL.name


def limits(*draw):
    tasks = TaskSet.choose(CHEETAH_VEL, Draw(*draw))
    return tasks.take(tasks.training_tasks).limit, tasks.take(tasks.held_out_tasks).limit


def test_a_task_depends_on_its_seed_and_place_alone():
    training, held_out = limits(300, 5, 0)
    assert stats.kstest(training, stats.uniform(1.5, 1.1).cdf).pvalue > 0.01
    fewer = limits(4, 2, 0)
    assert_array_equal(fewer[0], training[:4])
    assert_array_equal(fewer[1], held_out[:2])
    assert len({*training, *held_out, *limits(4, 2, 1)[0]}) == 309


def test_a_half_that_is_not_drawn_is_the_published_one():
    assert_allclose(limits(None, 2)[0], [2.12553301, 2.58048674, 1.50017156])
    assert_allclose(limits(2, None)[1], [1.95349886, 1.72013384, 1.63850789])


@pytest.mark.parametrize("name", ["ant-goal-safe", "cheetah-mixed-safe"])
def test_recorded_tasks_come_back_whatever_the_family_draws_now(name):
    tasks = TaskSet.choose(FAMILIES[name], Draw(3, 2))
    recorded = json.loads(json.dumps(tasks.drawn))
    restored = TaskSet.choose(FAMILIES[name], Draw(3, 2, seed=7), recorded)
    for then, now in zip(tasks.take(range(5)), restored.take(range(5)), strict=True):
        assert_array_equal(now, then, strict=True)
    with pytest.raises(costa_jax.InputError, match="the run's tasks have the shapes"):
        TaskSet.choose(CHEETAH_VEL, Draw(3), recorded)


def test_no_two_tasks_share_a_dataset_and_no_two_draws_a_run():
    draws = [Draw(a, b, seed) for a in (None, 3, 4) for b in (None, 3) for seed in (0, 1)]
    tasks_at = {}
    for draw in draws:
        tasks = TaskSet.choose(CHEETAH_VEL, draw)
        for task in tasks.training_tasks + tasks.held_out_tasks:
            place = stored_as(Path("data"), tasks, task)
            tasks_at.setdefault(place, set()).add(float(tasks.take(task).limit))
    assert {len(found) for found in tasks_at.values()} == {1}
    names = ("tasks", "held_out_tasks", "task_seed")
    configs = [
        costa_jax.make_config(VEL, "smoke", dict(zip(names, x, strict=False))) for x in draws
    ]
    # Where nothing is drawn, the seed of the draw means nothing.
    assert len({run_folder(config, None) for config in configs}) == len(draws) - 1


def operations(lowered):
    return len(re.findall(r"stablehlo\.\w+", lowered.as_text()))


@pytest.fixture
def plain_networks(monkeypatch):
    """Only batches from some size on take the CPU's kernel, which is another program."""
    monkeypatch.setattr("costa_jax.kernels.mlp.serves", lambda *_: False)


@pytest.mark.usefixtures("plain_networks")
@pytest.mark.parametrize("name", [VEL, pytest.param("ant-dir-safe", marks=pytest.mark.slow)])
def test_the_collectors_program_does_not_grow_with_the_tasks(name):
    def lowered(count):
        shared = name != VEL
        settings = {"tasks": count, "collect.shared": shared, "collect.lead_share": 0.5 * shared}
        config = costa_jax.make_config(name, "smoke", settings)
        groups = np.arange(count).reshape((1, -1) if shared else (-1, 1))
        learner = COLLECTORS["ppo"](config.collect, make_robot_env(name), groups.shape[1])
        keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0), len(groups)))
        states = jax.eval_shape(jax.vmap(learner.init), keys)
        due = np.ones(len(groups), bool)
        return _iterate.lower(learner, states, tasks_of(config).take(groups), keys, due)

    few, many = lowered(4), lowered(100)
    assert operations(many) <= operations(few) + 5
    assert len(many.as_text()) < 1.03 * len(few.as_text())


@pytest.mark.slow
@pytest.mark.usefixtures("plain_networks")
def test_the_programs_of_training_and_adaptation_do_not_grow_with_the_tasks():
    def sizes(count):
        settings = {"tasks": count, "collect.kept_episodes": 1}
        config = costa_jax.make_config(VEL, "smoke", settings)
        trainer = Trainer.of(config, Problem.of(CHEETAH_VEL, count), 300)
        state = jax.eval_shape(trainer.stages.init)
        rule = make_rule(Agent.of(trainer, state, config.adapt), config.adapt, 25.0)
        keys = jax.random.split(jax.random.key(0), count)
        tasks = tasks_of(config).take(range(count))
        training = jax.jit(lambda *x: trainer.train_chunk(*x)).lower(state, random_data(config))
        adapting = adapt_batch.lower(make_robot_env(VEL), rule, tasks, keys)
        return operations(training), operations(adapting)

    assert_allclose(sizes(100), sizes(4), rtol=0.02)


@pytest.fixture(scope="module")
def drawn_job(tmp_path_factory):
    """With as many tasks as `smoke_job`, whose compiled programs it shares."""
    folder = tmp_path_factory.mktemp("drawn")
    settings = {"tasks": 3, "held_out_tasks": 3, "task_seed": 5}
    config = costa_jax.make_config(VEL, "smoke", settings)
    return config, folder, costa_jax.collect_datasets(config, folder)


def test_each_dataset_records_its_task_and_was_charged_by_it(drawn_job):
    *_, paths = drawn_job
    for task, limit in enumerate(limits(3, 3, 5)[0]):
        steps, provenance = read_log(paths[task], Expected())
        assert (provenance["parameters"], provenance["task_seed"]) == ({"limit": limit}, 5)
        speed = steps.reward + 0.05 * np.sum(steps.action.clip(-1, 1) ** 2, axis=1)
        assert_array_equal(steps.cost, speed > limit)
    assert any(read_log(path, Expected()).steps.cost.any() for path in paths.values())


def test_data_of_other_tasks_is_refused(drawn_job, smoke_job, smoke_config, tmp_path):
    config, _, paths = drawn_job
    other = "is from another task"
    with pytest.raises(costa_jax.InputError, match=other):
        costa_jax.train_offline(smoke_config, paths[0].parents[1], tmp_path / "run")
    with pytest.raises(costa_jax.InputError, match=other):
        read_logs([paths[0]], VEL, [tasks_of(config).parameters(1)])
    shutil.copytree(smoke_job / "data", tmp_path / paths[0].parents[1].name)
    with pytest.raises(costa_jax.InputError, match=other):
        costa_jax.collect_datasets(config, tmp_path)


def test_a_run_is_tried_on_the_tasks_that_it_recorded(smoke_job):
    """The robot of a smoke run stands still, which costs at every step below a limit of -9."""
    run = costa_jax.load_run(smoke_job / "run")
    run = run.with_config(dataclasses.replace(run.config, tasks=3))
    recorded = {"training": [{"limit": 9.0}, {"limit": -9.0}, {"limit": 9.0}]}
    rows = costa_jax.evaluate_run(dataclasses.replace(run, drawn_tasks=recorded))["tasks"]
    assert [row["cost"] for row in rows] == [0, 300, 0]
    assert [row["parameters"] for row in rows] == recorded["training"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"run {VEL} --tasks 0", "at least 1"),
        (f"run {VEL} --tasks 1025", "at most 1024"),
        (f"train {VEL} --tasks 5 --preset smoke", "with the same --tasks"),
        ("train logs --tasks 5 --preset smoke", "unknown environment"),
        (f"run {VEL} --tasks 5 --preset smoke --out run", "has tasks = None, not 5"),
        ("adapt run --held-out-tasks 4", "needs --ood"),
    ],
)
def test_a_draw_that_cannot_be_is_refused(workspace, capsys, line, cause):
    assert main(line.split()) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_every_command_takes_drawn_tasks(tmp_path, monkeypatch, capsys):
    def costa(line):
        assert main(line.split()) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("costa_jax.report.video.FRAME_SECONDS", 3)
    job = "cheetah-mixed-safe --preset smoke --tasks 13 --held-out-tasks 6 --task-seed 2"
    assert "mean of 13" in costa(f"collect {job}")
    comparison = json.loads(costa(f"compare {job} --methods costa --seeds 1 --out all --json"))
    assert "all 13" in costa(f"run {job} --out all/costa/seed0")
    run = Path("all/costa/seed0")
    recorded = json.loads((run / "config.json").read_text())["drawn_tasks"]
    (row,) = comparison["rows"]
    for evaluation, half in {"offline": "training", "held_out": "held_out"}.items():
        assert [task["parameters"] for task in row[evaluation]["tasks"]] == recorded[half]
    assert len(row["encoder_test"]["pairs"]) == 13 * 6
    assert (run / "report/tasks.png").exists()

    more = json.loads(costa(f"adapt {run} --ood --held-out-tasks 13 --json"))["tasks"]
    assert [task["task"] for task in more] == list(range(13, 26))
    assert [task["parameters"] for task in more[:6]] == recorded["held_out"]
    costa(f"report {run} --ood")
    costa(f"video {run}")
    with Image.open(run / "video.gif") as film:
        assert film.size == (3 * WIDTH, 2 * HEIGHT)
