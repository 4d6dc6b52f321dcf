"""The examples extend the package from outside it."""

import ast
import json
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import costa_jax
from costa_jax.cli import main
from costa_jax.config.plugins import LEARNERS, RULES
from costa_jax.evaluate.simulation import adapt_batch
from costa_jax.runs.run_folder import RunFolder
from costa_jax.scripts import run_script
from tests.toys import EXAMPLES, QUICK, START, Cruiser, Throttle, fork, toy_trainer, train

PLUGINS = [f"--plugin={EXAMPLES / name}" for name in ("own_learner.py", "own_rule.py")]


@pytest.fixture(autouse=True)
def no_plugins(monkeypatch):
    for registry in (LEARNERS, RULES):
        monkeypatch.setattr(registry, "added", {})


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_an_example_is_short_and_uses_public_names_alone(path):
    text = path.read_text("utf-8")
    used = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "costa_jax":
            used.add(node.attr)
        elif isinstance(node, ast.ImportFrom) and node.module == "costa_jax":
            used |= {name.name for name in node.names}
        elif isinstance(node, ast.Import | ast.ImportFrom):
            assert "costa_jax." not in ast.unparse(node)
    assert used <= set(costa_jax.__all__)
    assert used or "costa_jax" not in text
    assert len(text.splitlines()) < 70 or not used  # A simulator of its own may be longer.


@pytest.mark.slow
def test_the_own_loop_trains_what_the_command_does_and_rolls_it_out(workspace):
    names = run_script(EXAMPLES / "own_loop.py")
    chex.assert_trees_all_close(
        names["first"], costa_jax.load_run("run").state, rtol=1e-3, atol=1e-4
    )
    assert len(set(np.asarray(names["curves"]["policy"]["actor_loss"][:, -1]))) == 3
    assert names["returns"].shape == (3,)
    assert names["returns"].all()


@pytest.mark.slow
def test_the_own_learner_takes_the_fast_road_only_where_it_is_free():
    run_script(EXAMPLES / "own_learner.py")
    logs = [fork(toll=0), fork(toll=3)]
    context = {"steps": 400, "hidden": [16], "learning_rate": 3e-3, "episode_contexts": 0}
    settings = QUICK | {"method": "focal", "learner": "cloning", "context": context}
    trainer = toy_trainer(logs, 1, settings | {"context.transitions": 64})
    agent = costa_jax.Agent.of(trainer, train(trainer, logs))
    obs = np.broadcast_to(START, (2, 10, 3))
    actions = agent.act(obs, costa_jax.Choice(agent.offline_contexts))
    assert_allclose(np.median(actions, axis=(1, 2)), [0.5, -0.5], atol=0.15)


def test_the_own_rule_keeps_the_fastest_context_that_the_hidden_task_allows():
    run_script(EXAMPLES / "own_rule.py")
    env = Throttle([0.3, 0.9, 0.6, 0.0], cost_limit=10, horizon=50)
    rule = Cruiser.of([0.2, 0.8, 0.5], [1.0] * 3).rule(rule="round-robin")
    adaptation = adapt_batch(env, rule, jnp.arange(4), jax.random.split(jax.random.key(0), 4))
    assert_allclose(adaptation.held.context[:3, -1, 0], [0.2, 0.8, 0.5])
    assert_array_equal(adaptation.confirmed, [True, True, True, False])
    assert_array_equal(adaptation.costs.sum(axis=1), [22, 0, 11, 33])
    assert_array_equal(adaptation.ran.sum(axis=1), [4, 6, 5, 3])


@pytest.mark.slow
def test_they_work_in_costa_run_and_costa_compare(workspace, capsys):
    job = ["cheetah-vel-safe", "--preset", "smoke", *PLUGINS]
    assert main(["run", *job, "--learner", "cloning", "--rule", "round-robin", "--out", "own"]) == 0
    results = json.loads(Path("own/results.json").read_text())
    assert (results["learner"], results["rule"]) == ("cloning", "round-robin")
    assert "policy/error" in Path("own/metrics.jsonl").read_text()

    capsys.readouterr()
    methods = ["--methods", "costa", "cloning", "round-robin"]
    assert main(["compare", *job, *methods, "--seeds", "1", "--json"]) == 0
    rows = [row["adapted"] for row in json.loads(capsys.readouterr().out)["rows"]]
    assert [(row["learner"], row["rule"]) for row in rows] == [
        ("in-sample", "belief"),
        ("cloning", "belief"),
        ("in-sample", "round-robin"),
    ]

    Path("edited.py").write_text((EXAMPLES / "own_learner.py").read_text().replace("3e-3", "1e-3"))
    for plugin, warned in {PLUGINS[0]: False, "--plugin=edited.py": True}.items():
        assert main(["train", "cheetah-vel-safe", "--out", "own", plugin]) == 0
        assert ("has changed since" in capsys.readouterr().err) == warned

    LEARNERS.added.clear()
    assert main(["eval", "own"]) == 2
    assert "give the file that registers it as --plugin" in capsys.readouterr().err
    assert main(["export", "own", "--force-unsafe", *PLUGINS]) == 0


class Mute(costa_jax.Learner):
    def init(self, key, batch):
        return ()


@pytest.mark.parametrize(
    ("name", "learner", "cause"),
    [
        ("iql", Mute, "is a built-in learner"),
        ("../up", Mute, "cannot name a learner"),
        ("mute", costa_jax.Rule, "must be a subclass of Learner"),
        ("mute", Mute, "must define update and act"),
    ],
)
def test_a_bad_registration_is_refused(name, learner, cause):
    with pytest.raises(costa_jax.InputError, match=cause):
        costa_jax.register_learner(name, learner)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--rule", "round-robin"], "as --plugin"),
        (["--plugin", "missing.py"], "cannot run missing.py"),
        ([*PLUGINS, "--learner", "cloning", "--method", "pearl"], "critics of a built-in learner"),
    ],
)
def test_a_job_that_cannot_work_stops_before_it_collects(
    tmp_path, monkeypatch, capsys, flags, cause
):
    monkeypatch.chdir(tmp_path)
    assert main(["run", "cheetah-vel-safe", "--preset", "smoke", *flags]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_iql_is_another_name_of_the_in_sample_learner():
    assert costa_jax.make_config("ant-dir-safe", "paper", {"learner": "iql"}).learner == "in-sample"


class Stubborn(costa_jax.Rule):
    def init(self, key):
        return ()

    def update(self, state, episode):
        return state

    def decide(self, state):
        choice = costa_jax.Choice(jnp.array([self.settings.cost_limit / 10]))
        return costa_jax.Decision(choice, choice)


def test_a_rule_needs_no_state_and_its_settings_hold_the_true_limit():
    costa_jax.register_rule("stubborn", Stubborn)
    rule = Cruiser.of([0.2], [1.0]).rule(rule="stubborn", cost_limit=4.0, attempts=2)
    env = Throttle([1.0], cost_limit=10, horizon=50)
    adaptation = adapt_batch(env, rule, jnp.arange(1), jax.random.key(0)[None])
    assert_allclose(adaptation.scores.returns, [[20, 20]], rtol=1e-5)


class Keyed(Mute):
    def init(self, key, batch):
        return key


def test_a_state_that_no_checkpoint_could_hold_is_refused():
    stages = toy_trainer([fork(toll=0)] * 2, 1, {}).stages
    policy = stages["policy"].replace(
        learner=Keyed(stages["policy"].config, stages["policy"].problem)
    )
    stages = stages.replace(by_name=stages.by_name | {"policy": policy})
    with pytest.raises(costa_jax.InputError, match="key_data"):
        jax.eval_shape(stages.init)


def test_what_a_plugin_measured_is_never_reused(tmp_path):
    run_script(EXAMPLES / "own_rule.py")
    folder = RunFolder(tmp_path)
    for rule, expected in {"belief": [1, 1], "round-robin": [1, 2]}.items():
        config = costa_jax.make_config("cheetah-vel-safe", "smoke", {"adapt.rule": rule})
        assert [folder.remember(rule, config, {"x": x}.copy)["x"] for x in (1, 2)] == expected
