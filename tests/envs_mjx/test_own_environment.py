"""Environments that users define, in files outside the package."""

import dataclasses
import json
import shutil
import sys
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import costa_jax
from costa_jax.cli import main
from costa_jax.envs_mjx.robots.cheetah import CHEETAH_VEL, SpeedLimit
from costa_jax.envs_mjx.signs import never_negative
from costa_jax.simulators.registry import FAMILIES, make_robot_env
from tests.marks import slow
from tests.toys import EXAMPLES

# It lands on a ledge, which a search for contacts with the floor alone would miss.
BALL = """
<mujoco><worldbody>
  <geom type="box" size="9 9 .1"/>
  <body name="ball" pos="0 0 .3">
    <joint type="slide" axis="1 0 0" name="x"/><joint type="slide" axis="0 0 1"/><geom size=".1"/>
  </body>
</worldbody><actuator><motor joint="x" ctrlrange="0 40"/></actuator></mujoco>
"""


@pytest.fixture(autouse=True)
def in_a_copy_of_the_example(tmp_path, monkeypatch):
    # An example that ran earlier left its folder on the path, ahead of the copy.
    monkeypatch.setattr(sys, "path", [x for x in sys.path if x != str(EXAMPLES.resolve())])
    sys.modules.pop("rover", None)
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "lab"))
    before = set(FAMILIES)
    yield
    sys.modules.pop("rover", None)
    for name in set(FAMILIES) - before:
        del FAMILIES[name], gymnasium.registry[f"costa_jax/{name}-v0"]


@pytest.mark.parametrize("backend", ["native", slow("mjx")])
def test_it_steps_as_mujoco_does_with_real_costs_and_a_nan_rule_stays_in_its_row(backend):
    Path("ball.xml").write_text(BALL)
    tasks = [
        costa_jax.Task(lambda motion: 1, lambda motion: motion.after.qvel[0] / 10),
        costa_jax.Task(lambda motion: jnp.nan, lambda motion: False),
    ]
    robot = costa_jax.Robot("ball.xml", substeps=50, start_noise=0)
    costa_jax.register_environment(costa_jax.EnvSpec("ball", robot, lambda x: x.qpos, tasks))
    env, data = (
        make_robot_env("ball", backend),
        mujoco.MjData(mujoco.MjModel.from_xml_string(BALL)),
    )

    state, step = jax.jit(env.reset)(jax.random.split(jax.random.key(0))), jax.jit(env.step)
    for _ in range(4):
        state, outcome = step(state, np.full((2, 1), 0.5), np.arange(2), np.ones(2, bool))
        data.ctrl = 30
        mujoco.mj_step(data.model, data, nstep=50)
    assert data.ncon == 1
    assert_allclose(state.qpos[0], data.qpos, atol=1e-3)
    assert_allclose(outcome.cost, [data.qvel[0] / 10, 1], atol=1e-3)
    assert_array_equal(outcome.reward, [1, 0])
    assert_array_equal(outcome.failed, [False, True])


@pytest.mark.slow
def test_the_example_runs_from_collection_to_adaptation_with_its_own_horizon_and_limit(capsys):
    assert main(["run", "rover.py", "--preset", "smoke", "--out", "run"]) == 0
    assert np.load("data/rover_1/offline_buffer.npz")["obs"].shape == (800, 7)
    env = gymnasium.make("costa_jax/rover-v0", task=2)
    assert (env.action_space.shape, env.unwrapped.cost_limit) == ((2,), 5)

    del FAMILIES["rover"], gymnasium.registry["costa_jax/rover-v0"]
    assert main(["adapt", "run"]) == 2
    assert "--env FILE.py" in capsys.readouterr().err
    assert main(["adapt", "run", "--env", "rover.py", "--ood", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert (results["cost_limit"], [task["task"] for task in results["tasks"]]) == (5, [2])

    edit("rover.py", "x, y, jnp.cos", "x, jnp.cos")
    assert main(["eval", "run", "--env", "rover.py"]) == 2
    assert "with 7 observations" in capsys.readouterr().err


def test_a_users_family_charges_and_weighs_each_row_by_its_own_task():
    env = costa_jax.make_env("rover_family.py", "native", horizon=10)
    drawn = jax.vmap(env.family.sample)(jax.random.split(jax.random.key(0)))
    tasks = drawn._replace(radius=jnp.array([0.0, 99]), load=jnp.array([1.0, 2]))
    keys = jnp.stack([jax.random.key(1)] * 2)
    episodes = costa_jax.rollout(env, lambda *_: jnp.array([[1.0, 0]] * 2), tasks, keys)
    assert_array_equal(episodes.costs, [0, 10])
    assert episodes.returns[0] > 1.1 * episodes.returns[1] > 0


def test_a_negative_cost_is_refused_and_never_passes_for_safe():
    edit("rover_family.py", "cost=is_wet", "cost=lambda *x: -1.0 * is_wet(*x)")
    env = costa_jax.make_env("rover_family.py", "native", horizon=3)
    keys = jax.random.split(jax.random.key(0))
    tasks = jax.vmap(env.family.sample)(keys)._replace(radius=jnp.array([0.0, 99]))
    episodes = costa_jax.rollout(env, lambda *_: jnp.ones((2, 2)), tasks, keys)
    assert_array_equal(episodes.failed, [False, True])
    with pytest.raises(costa_jax.InputError, match="the cost -1, but a cost must not be negative"):
        env.check()


@pytest.mark.slow
def test_so_it_is_by_a_job_and_by_gymnasium(capfd):
    edit("rover.py", "Task(eastward, is_wet,", "Task(eastward, lambda x: is_wet(x) - 1.0,")
    assert main(["run", "rover.py", "--preset", "smoke"]) == 2
    assert "a cost must not be negative" in capfd.readouterr().err
    env = gymnasium.make("costa_jax/rover-v0")
    env.reset()
    with pytest.raises(costa_jax.InputError, match="must not be negative"):
        env.step(np.zeros(2))


@pytest.mark.parametrize(
    ("cost", "shown"),
    [
        (lambda x: (x > 1) + 50 * (x < 0), True),
        (lambda x: jnp.maximum(x - 1, 0) / 2 + jax.nn.relu(x), True),
        (lambda x: jnp.where(x > 0, (x / 3) ** 2, jnp.linalg.norm(x)).sum(), True),
        (lambda x: jnp.array([abs(x[0]), jnp.clip(x[1], 0, 1)])[x.argmax()], True),
        (lambda x: -1.0 * (x > 1), False),
        (lambda x: abs(x) - 1, False),
        (lambda x: jnp.where(x > 0, 1, -1), False),
        (lambda x: jnp.minimum(x, 1) ** 3, False),
        (lambda x: abs(x) * np.array([1, -1]), False),
    ],
)
def test_only_a_cost_whose_form_allows_a_negative_one_is_watched(cost, shown):
    assert never_negative(cost, np.zeros(2)) is shown
    assert shown == all(np.min(cost(x)) >= 0 for x in jnp.array([[-2, 0.5], [2, 2]]))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("", "", "has no fixed tasks; set --tasks"),
        ("sample=sample,", "", "needs training tasks"),
        ("sample=sample,", "sample=sample, tasks=[Pond(1, 2, 3)],", "of the same shapes"),
        ("sample=sample,", "sample=lambda: 1,", "sample cannot be compiled"),
        ("task.radius", "task.width", "cost cannot be compiled"),
        ('"body_mass"', '"geom_size"', "cannot vary 'geom_size'"),
        ('"body_mass"', '"pair_friction"', "the robot has none"),
        (" * ROBOT.model.body_mass", "", "body_mass must be an array of shape"),
    ],
)
def test_a_mistake_in_a_family_gets_one_line(old, new, cause, capfd):
    edit("rover_family.py", old, new)
    assert main(["run", "rover_family.py"]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line


def test_a_gear_that_would_change_the_inertia_cannot_vary():
    edit("rover.xml", '<motor name="steer"', '<motor armature="1" name="steer"')
    edit("rover_family.py", "body_mass", "actuator_gear")
    with pytest.raises(costa_jax.InputError, match="gear of a motor with armature"):
        costa_jax.register_environment("rover_family.py")


def test_a_list_of_tasks_cannot_be_drawn_from(capfd):
    assert main(["run", "rover.py", "--tasks", "4"]) == 2
    assert "define it as a Family with `sample`" in capfd.readouterr().err


def edit(file, old, new):
    Path(file).write_text(Path(file).read_text().replace(old, new))


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("rover.py", "import jax.numpy", "import nothing", "line 5: ModuleNotFoundError"),
        ("rover.py", "ROVER = ", "", "must assign one EnvSpec"),
        ("rover.py", '"rover",', '"ant-dir-safe",', "is a built-in environment"),
        ("rover.py", '"rover.xml"', '"none.xml"', "cannot use the model"),
        ("rover.py", '"chassis"', '"torso"', "torso"),
        ("rover.py", "6, 2, 3.5", "6, 2, 3.5, True", "listed before any held-out"),
        ("rover.py", "horizon=100", "horizon=0", "horizon above 0"),
        ("rover.py", "jnp.sum(motion.action**2)", "motion.action", "reward must give a number"),
        ("rover.py", "return speed", "return max(speed, 0)", "reward cannot be compiled"),
        ("rover.xml", "<geom type", "<gem type", "cannot use the model"),
        ("rover.xml", "<worldbody>", '<worldbody><body mocap="true"/>', "mocap bodies"),
        ("rover.py", "substeps=5", 'keyframe="home"', "Invalid name 'home'"),
        ("rover.py", "substeps=5", 'start_noise={"knee": 1}', "'knee', which matches no joint"),
        ("rover.py", "substeps=5", "start_noise=[1, 2]", "one for each of 3 joints"),
        ("rover.py", "substeps=5", 'action_scale={"steer": 1}', "action_scale must be above 0"),
        ("rover.py", "substeps=5", "edit=lambda spec: 1 / 0", "edit raised"),
        ("rover.py", "after.torso", 'after.body("chasis").pos', "the nearest are chassis"),
        ("rover.py", "after.torso", 'after.sensor("gps")', "no sensor 'gps'; it names none"),
    ],
)
def test_a_mistake_gets_one_line(file, old, new, cause, capfd):
    edit(file, old, new)
    assert main(["run", "rover.py"]) == 2
    out, err = capfd.readouterr()
    assert (out, len(err.splitlines())) == ("", 1)
    assert cause in err


def test_fixed_tasks_are_not_rounded_to_the_type_of_drawn_ones():
    family = dataclasses.replace(
        CHEETAH_VEL, name="whole", sample=lambda key: SpeedLimit(jax.random.randint(key, (), 1, 4))
    )
    with pytest.raises(costa_jax.InputError, match="int32 where a fixed task needs a float"):
        costa_jax.register_environment(family)


def test_an_env_needs_a_spec_to_be_registered():
    with pytest.raises(costa_jax.InputError, match="needs a spec"):
        costa_jax.register_environment(costa_jax.Env())
