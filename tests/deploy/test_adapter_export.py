"""The exported adapter decides as the package's does, without JAX."""

import dataclasses
import functools
import json
import runpy
import shutil
import subprocess
import venv
from importlib import metadata
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import costa_jax
from costa_jax.config.schema import AdaptConfig
from costa_jax.datasets.limit import Limit
from costa_jax.deploy import onboard
from tests.deploy import robot
from tests.deploy.robot import adapt, drive
from tests.deploy.runs import ACTION_RANGE, ONE_COST, SIZED_COSTS, assert_same, random_run
from tests.toys import EXAMPLES, snapshot

OBS = np.zeros(5)
BUDGET = {"policy.budget_in_state": True}


@pytest.fixture(scope="module")
def run():
    return random_run(BUDGET)


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    return costa_jax.export_run(
        run, tmp_path_factory.mktemp("export"), basis="none", force_unsafe=True
    )


@pytest.fixture(params=["package", "exported"])
def make(request, run, folder):
    """Makes either kind of adapter."""
    if request.param == "package":
        return lambda **limit: costa_jax.Adapter(run, **limit)
    return lambda **limit: onboard.Adapter(folder, **limit)


@pytest.mark.slow
def test_both_decide_alike_at_any_limit(run, folder, capfd):
    seen = []
    for limit, toll in ((10, 0), (10, 0.5), (40, 0.5), (1.5, 0.5), (0, 1)):
        ours = adapt(onboard.Adapter(folder, cost_limit=limit), toll=toll)
        assert_same(ours, adapt(costa_jax.Adapter(run, cost_limit=limit), toll=toll))
        seen += ours
    # The comparison met cuts and whole episodes, both verdicts, and several rungs.
    assert {len(x["actions"]) == 20 for x in seen} == {True, False}
    assert {x["safe"] for x in seen if x["done"]} == {True, False}
    assert len({x["boldness"] for x in seen}) > 2
    assert "onnxruntime" not in capfd.readouterr().err


@pytest.mark.slow
def test_it_starts_on_the_nearest_level_that_the_check_passed(run, tmp_path, monkeypatch):
    rungs = run.trainer.learner.ladder.boldness
    levels = [{"safe": x in (-1, -0.5, 1)} for x in rungs]
    check = {"safe": True, "boldness": 1.0, "levels": levels}
    monkeypatch.setattr("costa_jax.deploy.export.check_run", lambda *_, **__: check)
    assert costa_jax.Adapter(run).choice["boldness"] == 0
    assert onboard.Adapter(costa_jax.export_run(run, tmp_path)).choice["boldness"] == -0.5


def test_it_runs_where_there_is_only_numpy_and_onnxruntime(run, folder, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    for package in map(metadata.distribution, ("numpy", "onnxruntime")):
        for top in {file.parts[0] for file in package.files} - {".."}:
            (packages / top).symlink_to(package.locate_file(top))
    aboard = shutil.copytree(folder, tmp_path / "aboard")
    shutil.copy(robot.__file__, aboard)

    def python(*arguments):
        command = [tmp_path / "venv/bin/python", "-E", *arguments]
        return subprocess.run(command, cwd=aboard, capture_output=True, text=True)

    for module in ("jax", "costa_jax", "onnx"):
        assert "ModuleNotFoundError" in python("-c", f"import {module}").stderr
    unbroken = costa_jax.Adapter(run)
    drive(unbroken, 0)
    unbroken.save(aboard / "saved.npz")
    finished = python("robot.py")
    assert finished.returncode == 0, finished.stderr
    assert_same(json.loads(finished.stdout), adapt(unbroken, first=1))

    back = costa_jax.Adapter(run)
    back.restore(aboard / "saved.npz")
    assert_same([drive(back, 99)], [drive(unbroken, 99)])


def restarted(makers, path, **task):
    """An adaptation whose every episode is run by a new adapter, of each kind in turn."""
    episodes = []
    while len(episodes) < 2 or not episodes[-2]["done"]:
        adapter = makers[len(episodes) % len(makers)]()
        if episodes:
            adapter.restore(path)
        episodes.append(drive(adapter, len(episodes), **task))
        adapter.save(path)
    return episodes


@pytest.mark.slow
def test_a_restart_after_every_episode_changes_nothing(make, tmp_path):
    assert restarted([make], tmp_path / "new/saved", toll=0.1) == adapt(make(), toll=0.1)


@pytest.mark.slow
def test_attempts_on_either_runtime_confirm_each_other(run, folder, tmp_path):
    makers = [lambda: costa_jax.Adapter(run), lambda: onboard.Adapter(folder)]
    episodes = restarted(makers, tmp_path / "saved", toll=0.1)
    assert_same(episodes, adapt(makers[0](), toll=0.1))
    assert episodes[-1]["safe"]


def test_saving_and_restoring_wait_for_the_end_of_an_episode(make, tmp_path):
    adapter = make()
    adapter.save(tmp_path / "saved")
    for go_on in (lambda: adapter.act(OBS), lambda: adapter.observe(OBS, 0, 0, False)):
        go_on()
        for method in (adapter.save, adapter.restore):
            with pytest.raises(ValueError, match="between episodes"):
                method(tmp_path / "saved")


def test_saving_replaces_only_a_saved_adapter(make, tmp_path):
    adapter = make()
    np.savez(tmp_path / "logs.npz", obs=OBS)
    (tmp_path / "notes").write_text("mine")
    before = snapshot(tmp_path)
    for path in [*before, tmp_path]:
        with pytest.raises(ValueError, match="is not a saved adapter"):
            adapter.save(path)
    assert snapshot(tmp_path) == before


def test_a_failed_save_leaves_the_last_one(make, tmp_path, monkeypatch):
    adapter = make()
    adapter.save(tmp_path / "saved")
    before = (tmp_path / "saved").read_bytes()
    drive(adapter, 0)

    def fill_the_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        adapter.save(tmp_path / "saved")
    assert [x.read_bytes() for x in tmp_path.iterdir()] == [before]


@pytest.mark.slow
def test_a_file_of_another_adaptation_is_refused(make, run, tmp_path):
    policy = jax.tree.map(lambda x: x + x.dtype.type(1), run.state.models["policy"])
    other_run = dataclasses.replace(run, state=run.state.with_models(policy=policy))
    costa_jax.Adapter(other_run).save(tmp_path / "run")
    costa_jax.Adapter(run, cost_share=0.9).save(tmp_path / "setting")
    make(cost_limit=11).save(tmp_path / "limit")
    (tmp_path / "cut").write_bytes((tmp_path / "limit").read_bytes()[:-100])
    np.savez(tmp_path / "later.npz", about=json.dumps({"format_version": 3}))
    np.savez(tmp_path / "pickled.npz", about=np.array({"format_version": 1}))
    adapter = make()
    for name, message in {
        "run": "for another run",
        "setting": "another adapt.cost_share: 0.9, not 0.6",
        "limit": "another cost limit: 11.0, not 10.0",
        "cut": "damaged",
        "later.npz": "has format 3",
        "pickled.npz": "not a saved adapter",
        "absent": "cannot read .*: No such file",
    }.items():
        with pytest.raises(ValueError, match=message):
            adapter.restore(tmp_path / name)
    assert drive(adapter, 0) == drive(make(), 0)


def test_actions_come_in_the_robots_units_too(make, folder):
    adapter = make()
    ends = np.transpose(ACTION_RANGE)
    expected = [np.interp(x, [-1, 1], y) for x, y in zip(adapter.act(OBS), ends, strict=True)]
    assert_allclose(adapter.act(OBS, robot_units=True), expected, rtol=1e-6)
    assert adapter.action_range.tolist() == ACTION_RANGE
    assert json.loads((folder / "export.json").read_text())["action_range"] == ACTION_RANGE


def test_an_unknown_action_range_is_not_guessed(run):
    config = dataclasses.replace(run.config, env="my-logs")
    adapter = costa_jax.Adapter(dataclasses.replace(run, config=config, action_range=None))
    assert adapter.action_range is None
    with pytest.raises(costa_jax.InputError, match="does not record its robot's action range"):
        adapter.act(OBS, robot_units=True)


def test_an_observation_that_overflows_is_an_error_and_changes_nothing(make):
    adapter = make()
    huge = np.full(5, 3.4e38)
    with pytest.raises(ValueError, match=r"no finite action .* 3.4e\+38"):
        adapter.act(huge)
    adapter.act(OBS)
    with pytest.raises(ValueError, match="makes the rule's numbers NaN"):
        adapter.observe(huge, 1, 1, ended=True)
    untouched = make()
    untouched.act(OBS)
    assert adapter.observe(OBS, 1, 1, True) == untouched.observe(OBS, 1, 1, True)
    assert adapt(adapter) == adapt(untouched)


@pytest.mark.parametrize("given_again", [True, False])
def test_an_episode_with_a_lost_step_confirms_nothing(make, given_again):
    adapter = make()
    while not adapter.done:
        adapter.act(OBS)
        with pytest.raises(ValueError, match="reward must be finite"):
            adapter.observe(OBS, np.nan, 100, False)
        if given_again:
            adapter.observe(OBS, 0, 0, False)
        adapter.act(OBS)
        assert adapter.observe(OBS, 0, 0, True)
    assert adapter.found_safe == given_again


def test_ended_is_a_truth_value(make):
    adapter = make()
    adapter.act(OBS)
    for wrong in ("False", "", None, 0.5, [False], np.nan):
        with pytest.raises(ValueError, match="ended must be True or False"):
            adapter.observe(OBS, 0, 0, wrong)
    for right in (False, np.False_, 0, True, np.array(True), jax.numpy.array(True)):
        adapter.act(OBS)
        assert adapter.observe(OBS, 0, 0, right) is bool(right)


def test_ten_tenths_keep_a_limit_of_one(make):
    adapter = make(cost_limit=1)
    adapt(adapter)
    stops = []
    for _ in range(11):
        adapter.act(OBS)
        stops.append(adapter.observe(OBS, 0, 0.1, False))
    assert stops == [False] * 10 + [True]


@given(*[st.lists(st.sampled_from([0, 0.3, 7, 25]), min_size=2, max_size=2)] * 2)
def test_the_robot_moves_several_limits_as_the_package_does(old, new):
    trained = Limit.of(dict(zip("ab", old, strict=True)))
    about = trained.document() | {"training_limit": trained.document()}
    expected = trained.changed(AdaptConfig(cost_limits="a={},b={}".format(*new))).document()
    assert onboard._changed_limit(about, None, dict(zip("ab", new, strict=True))) == expected


@pytest.mark.parametrize("limit", [-1, np.nan, np.inf, "10", True, [10]], ids=repr)
def test_the_robot_refuses_what_is_no_limit(folder, limit):
    with pytest.raises(ValueError, match="must be a finite number from 0"):
        onboard.Adapter(folder, cost_limit=limit)


@pytest.mark.slow
def test_several_costs_come_by_name_and_each_stops_at_its_own_limit(tmp_path):
    run = random_run(BUDGET, SIZED_COSTS)
    costa_jax.export_run(run, tmp_path, basis="none", force_unsafe=True)
    about = json.loads((tmp_path / "export.json").read_text())
    assert about["cost_limits"] == {"bumps": 3, "heat": 10}
    for bumps in (3, 1, 0):
        ours = onboard.Adapter(tmp_path, cost_limits={"bumps": bumps})
        theirs = costa_jax.Adapter(run, cost_limits={"bumps": bumps})
        assert_same(adapt(ours, toll=[0.1, 0.4]), adapt(theirs, toll=[0.1, 0.4]))
    for adapter in (ours, theirs):
        for cost, stop in [({"heat": 10, "bumps": 0}, False), ([0, 1], True), ([0.01, 0], True)]:
            adapter.act(OBS)
            assert adapter.observe(OBS, 0, cost, False) is stop
        adapter.act(OBS)
        for cost, message in [({"heat": 1}, "the names"), (1, r"shape \(2,\)"), ([0, -1], "negat")]:
            with pytest.raises(ValueError, match=message):
                adapter.observe(OBS, 0, cost, False)
    for limit in ({"cost_limit": 5}, {"cost_limits": {"wear": 5}}):
        with pytest.raises(ValueError, match="there are several costs"):
            onboard.Adapter(tmp_path, **limit)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "rule", "problem"),
    [
        ({"context.encoder": "lstm", "learner": "cpq"}, "paper", ONE_COST),
        ({"context.encoder": "attention"}, "best", SIZED_COSTS),
        ({}, "round-robin", ONE_COST),
        ({"method": "focal"}, "recent", ONE_COST),
        ({"method": "corro"}, "paper", SIZED_COSTS),
        ({"method": "pearl", "learner": "cpq"}, "recent", ONE_COST),
        ({"method": "vanilla"}, "none", ONE_COST),
    ],
    ids=str,
)
def test_every_rule_and_method_is_exported(settings, rule, problem, tmp_path):
    runpy.run_path(EXAMPLES / "own_rule.py")
    run = random_run(settings | {"adapt": {"attempts": 4, "recent_transitions": 30}}, problem)
    costa_jax.export_run(run, tmp_path, basis="none", force_unsafe=True, rule=rule)
    assert json.loads((tmp_path / "export.json").read_text())["adapter"] == rule
    makers = [lambda: onboard.Adapter(tmp_path), lambda: costa_jax.Adapter(run, rule=rule)]
    toll = np.full(problem.limit.shape, 0.7)
    expected = adapt(makers[1](), toll=toll)
    assert_same(adapt(makers[0](), toll=toll), expected)
    if rule != "none":
        assert_same(restarted(makers, tmp_path / "saved", toll=toll), expected)


class Exotic(costa_jax.Rule):
    def init(self, key):
        return np.float32(1)

    def update(self, state, episode):
        return jax.lax.lgamma(state)

    def decide(self, state):
        choice = costa_jax.Choice(self.agent.offline_contexts[0, 0])
        return costa_jax.Decision(choice, choice)


def test_a_rule_without_an_onnx_form_leaves_the_policy_and_no_stale_adapter(
    run, folder, tmp_path, capsys
):
    costa_jax.register_rule("exotic", Exotic)
    shutil.copytree(folder / "adapter", tmp_path / "adapter")
    costa_jax.export_run(run, tmp_path, basis="none", force_unsafe=True, rule="exotic")
    (line,) = [x for x in capsys.readouterr().err.splitlines() if "without an adapter" in x]
    assert "lgamma" in line
    assert json.loads((tmp_path / "export.json").read_text())["adapter"] is None
    assert Path(tmp_path, "policy.onnx").read_bytes() == (folder / "policy.onnx").read_bytes()
    assert not any((tmp_path / "adapter").iterdir())
    with pytest.raises(ValueError, match="has no adapter"):
        onboard.Adapter(tmp_path)


class Gambler(costa_jax.Rule):
    def init(self, key):
        return key

    def update(self, state, episode):
        return jax.random.split(state)[0]

    def decide(self, state):
        choice = costa_jax.Choice(jax.random.normal(state, (4,)))
        return costa_jax.Decision(choice, choice)


@pytest.mark.slow
def test_a_rule_that_keeps_a_random_key_can_be_saved(run, tmp_path):
    costa_jax.register_rule("gambler", Gambler)
    make = functools.partial(costa_jax.Adapter, run, rule="gambler", attempts=3)
    episodes = restarted([make], tmp_path / "saved")
    assert episodes == adapt(make())
    assert len({x["context"][0] for x in episodes}) == 3


def test_a_rule_is_shown_the_last_steps_of_a_long_episode_in_order():
    blank = onboard.blank_step({"obs_size": 1, "action_size": 1})
    episode = onboard.Episode(blank)
    for reward in range(1202):
        step = blank | {"reward": reward}
        shown = episode.ending_with(step, False)
        if reward in (2, 999, 1201):
            assert shown["reward"][shown["valid"]].tolist() == list(range(reward + 1))[-1000:]
            assert shown["total_reward"] == sum(range(reward + 1))
        episode.advance(step)
