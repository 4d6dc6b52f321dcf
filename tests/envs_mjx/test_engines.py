"""MJX and Warp against the C engine, one step at a time from the same states."""

import copy
import subprocess
import sys

import jax
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from costa_jax import InputError, Robot
from costa_jax.envs_mjx.physics.backends import make_physics
from costa_jax.envs_mjx.physics.constants import with_constants
from costa_jax.envs_mjx.robot import VARIABLE_FIELDS, PhysicsState
from costa_jax.envs_mjx.robots.ant import ANT
from costa_jax.envs_mjx.robots.cheetah import CHEETAH, CHEETAH_MIXED
from tests.marks import slow

# Every kind of constraint row and joint, with a tendon, gravity compensation and a servo.
CRANE = """<mujoco>
  <option timestep="0.004" {option}/>{more}
  <default><joint damping="0.3" armature="0.02"/><geom contype="0"/></default>
  <worldbody>
    <geom type="plane" size="5 5 1" contype="1"/>
    <body pos="0 0 0.12">
      <freejoint/><geom type="capsule" size="0.1" fromto="0 -0.2 0 0 0.2 0"/>
      <body pos="0.2 0 0" gravcomp="0.5">
        <joint name="arm" axis="0 1 0" range="-30 30" frictionloss="0.5"/>
        <geom type="capsule" size="0.04" fromto="0 0 0 0.3 0 0" condim="4"/>
        <body pos="0.3 0 0">
          <joint type="ball" range="0 40"/><geom size="0.05" pos="0.1 0 0" condim="1"/>
        </body>
      </body>
      <body pos="-0.2 0 0">
        <joint name="tail" axis="0 1 0"/><geom type="capsule" size="0.04" fromto="0 0 0 -0.3 0 0"/>
      </body>
    </body>
  </worldbody>
  <tendon><fixed range="-0.2 0.2" stiffness="2"><joint joint="tail" coef="1"/></fixed></tendon>
  <equality><joint joint1="arm" joint2="tail" polycoef="0 0.5 0 0 0"/></equality>
  <actuator><motor joint="arm" gear="8"/><position joint="tail" kp="6" kv="0.2"/></actuator>
</mujoco>"""
PENDULUM = """<mujoco>
  <option {option}/>
  <worldbody>
    <body><joint name="a" axis="0 1 0"/><geom size="0.1" pos="0.3 0 0"/></body>{more}
  </worldbody>
  <actuator><motor joint="a"/></actuator>
</mujoco>"""

CRANE_ENVIRONMENT = """
from costa_jax import EnvSpec, Robot, Task

task = Task(lambda motion: motion.after.qvel[0], lambda motion: motion.after.qpos[0] > 1)
CRANE = EnvSpec(
    name="crane", robot=Robot("robot.xml"), observe=lambda state: state.qvel, tasks=[task] * 2,
    cost_limit=1, horizon=20,
)
"""


def robot_of(folder, xml=CRANE, option="", more=""):
    (folder / "robot.xml").write_text(xml.format(option=option, more=more))
    return Robot(folder / "robot.xml", substeps=3)


def flailing(robot, steps=48, model=None):
    """The C engine's states under random controls, the controls, and the states that follow."""
    model = model or robot.model
    rng = np.random.default_rng(0)
    data = mujoco.MjData(model)
    rows = []

    def state():
        if not robot._torso_lags:
            mujoco.mj_kinematics(model, data)
        fields = data.qpos, data.qvel, data.qacc_warmstart, data.xpos[robot.torso_id]
        return PhysicsState(*(x.astype(np.float32) for x in fields))

    for step in range(steps):
        if step % 16 == 0:
            mujoco.mj_resetData(model, data)
            data.qvel = rng.normal(0, 1, model.nv)
            mujoco.mj_step(model, data, nstep=30)
        before = state()
        data.qpos, data.qvel = before.qpos, before.qvel
        data.ctrl = controls = rng.uniform(-1, 1, model.nu).astype(np.float32)
        mujoco.mj_step(model, data, nstep=robot.substeps)
        rows.append((before, controls, state()))
    return jax.tree.map(lambda *x: np.stack(x), *rows)


def assert_follows_the_c_engine(robot, backend, stride=1):
    before, controls, expected = jax.tree.map(lambda x: x[::stride], flailing(robot))
    physics = make_physics(robot, backend)
    after = jax.jit(physics.step)(before, controls, np.ones(len(controls), bool))
    assert_close(after, expected)


def assert_close(after, expected):
    assert np.median(np.abs(after.qvel - expected.qvel).max(axis=1)) < 1e-4
    assert_allclose(after.qvel, expected.qvel, atol=5e-3)
    assert_allclose(after.qpos, expected.qpos, atol=1e-4)
    assert_allclose(after.torso, expected.torso, atol=1e-4)


@pytest.fixture
def without_kernel(monkeypatch):
    """MJX runs under `vmap`, as it does on an accelerator."""
    monkeypatch.setattr("costa_jax.envs_mjx.physics.mjx.kernel_platform", lambda: None)


@pytest.mark.accelerator
@pytest.mark.parametrize("robot", [CHEETAH, ANT], ids=["cheetah", "ant"])
def test_mjx_follows_the_c_engine(robot, capfd):
    assert_follows_the_c_engine(robot, "mjx")
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
@pytest.mark.usefixtures("without_kernel")
@pytest.mark.parametrize("robot", [CHEETAH, ANT], ids=["cheetah", "ant"])
def test_so_it_does_under_vmap(robot):
    assert_follows_the_c_engine(robot, "mjx")


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it is of a CPU's lanes")
@pytest.mark.parametrize("robot", [CHEETAH, ANT], ids=["cheetah", "ant"])
def test_a_robots_step_does_not_depend_on_its_neighbours_even_if_they_blow_up(robot):
    before, controls, _ = flailing(robot)
    step = jax.jit(make_physics(robot, "mjx").step)
    everyone = np.ones(len(controls), bool)
    expected = step(before, controls, everyone).qvel
    order = np.random.default_rng(0).permutation(len(controls))
    shuffled = step(*jax.tree.map(lambda x: x[order], (before, controls)), everyone)
    assert_array_equal(shuffled.qvel, expected[order])

    sound = np.arange(len(controls)) % 4 == 0
    assert_array_equal(step(before, controls, sound).qvel[sound], expected[sound])
    before.qvel[1::4], before.qpos[2::4], before.qvel[3::4] = np.nan, np.inf, 1e30
    after = step(before, controls, everyone)
    assert_array_equal(after.qvel[sound], expected[sound])
    assert not np.isfinite(np.hstack([after.qpos, after.qvel])[~sound]).all(axis=1).any()


@pytest.mark.slow
@pytest.mark.parametrize("option", ["", 'integrator="implicitfast"', 'integrator="RK4"'])
def test_mjx_follows_it_with_every_kind_of_constraint(option, tmp_path, capfd):
    assert_follows_the_c_engine(robot_of(tmp_path, option=option), "mjx")
    assert "slow" not in capfd.readouterr().err


@pytest.mark.slow
@pytest.mark.usefixtures("without_kernel")
def test_mjx_follows_it_with_the_sparse_matrices_of_a_tpu(tmp_path):
    assert_follows_the_c_engine(robot_of(tmp_path, option='jacobian="sparse"'), "mjx")


def test_mjx_follows_it_with_no_constraint(tmp_path):
    assert_follows_the_c_engine(robot_of(tmp_path, PENDULUM), "mjx")


@pytest.mark.slow
def test_mjx_follows_it_with_a_cone_that_our_solver_lacks(tmp_path):
    xml = CRANE.replace('condim="1"', "")  # MJX has no elliptic cone without friction.
    assert_follows_the_c_engine(robot_of(tmp_path, xml, 'cone="elliptic"'), "mjx")


@pytest.mark.parametrize(
    ("option", "balls", "causes"),
    [
        ('cone="elliptic"', 0, ['cone="elliptic"', 'ls_iterations="50"']),
        ('iterations="1"', 0, ['ls_iterations="50"']),
        ('iterations="1" ls_iterations="4"', 0, []),
        ("", 101, ["101 possible contacts"]),
    ],
)
@pytest.mark.usefixtures("without_kernel")
def test_a_line_names_what_slows_mjx(option, balls, causes, tmp_path, capfd):
    balls = '<body pos="9 0 0">' + '<geom size="1"/>' * balls + "</body>"
    make_physics(robot_of(tmp_path, PENDULUM, option, balls), "mjx")
    lines = capfd.readouterr().err.splitlines()
    assert len(lines) == bool(causes)
    assert all(cause in lines[0] for cause in causes)


def edited(robot, **factors):
    """A copy of the C engine's model, changed as MuJoCo's manual says."""
    model = copy.copy(robot.model)
    for name, factor in factors.items():
        getattr(model, name)[...] *= factor
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def edited_at_random(robot, seed):
    """The robot's every variable field, with a factor for each body, joint, geom and motor."""
    rng = np.random.default_rng(seed)
    factors = {}
    for name in VARIABLE_FIELDS:
        shape = getattr(robot.model, name).shape
        if 0 not in shape:
            factors[name] = rng.uniform(0.5, 2, shape[:1] + (1,) * (len(shape) - 1))
    model = edited(robot, **factors)
    return model, {name: np.float32(getattr(model, name)) for name in factors}


def assert_each_row_follows_its_own_model(robot, backend, models, fields):
    """`fields` are [model, ...]."""
    if backend == "warp":
        pytest.importorskip("warp")
    cases = [flailing(robot, 16, model) for model in models]
    before, controls, expected = jax.tree.map(lambda *x: np.concatenate(x), *cases)
    fields = jax.tree.map(lambda x: np.repeat(x, 16, axis=0), fields)
    step = jax.jit(make_physics(robot, backend).step)
    active = np.ones(len(controls), bool)
    # First with each other's models, which must be wrong, and must leave no trace.
    swapped = step(before, controls, active, jax.tree.map(lambda x: x[::-1], fields))
    assert np.abs(swapped.qvel - expected.qvel).max(axis=1).min() > 0.02
    assert_close(step(before, controls, active, fields), expected)


ON_EACH_BACKEND = pytest.mark.parametrize("backend", ["native", slow("mjx"), slow("warp")])


@ON_EACH_BACKEND
def test_the_mixed_cheetahs_tasks_move_as_models_edited_by_hand(backend):
    tasks = CHEETAH_MIXED.stack(CHEETAH_MIXED.tasks[:2])
    models = [
        edited(CHEETAH, body_mass=0.7, body_inertia=0.7, pair_friction=1.5),
        edited(CHEETAH, body_mass=1.3, body_inertia=1.3, actuator_gear=1.2),
    ]
    fields = jax.vmap(CHEETAH_MIXED.model)(tasks)
    assert_each_row_follows_its_own_model(CHEETAH, backend, models, fields)


@ON_EACH_BACKEND
def test_every_variable_field_takes_effect(backend, tmp_path):
    robot = robot_of(tmp_path, CRANE.replace('damping="0.3"', 'damping="0.3" stiffness="1"'))
    models, fields = zip(*(edited_at_random(robot, seed) for seed in (0, 1)), strict=True)
    fields = jax.tree.map(lambda *x: np.stack(x), *fields)
    assert_each_row_follows_its_own_model(robot, backend, models, fields)


SLIDER = '<body><joint type="slide" axis="1 0 0" armature="1"/><geom size="0.1"/></body>'


@pytest.mark.parametrize(
    "robot",
    [ANT, (CRANE,), (PENDULUM, "", SLIDER), (PENDULUM, "", SLIDER.replace('1"/', '0"/', 1))],
    ids=["ant", "crane", "slider with armature", "slider"],
)
def test_derived_constants_are_the_c_engines(robot, tmp_path):
    robot = robot if isinstance(robot, Robot) else robot_of(tmp_path, *robot)
    model, fields = edited_at_random(robot, 0)
    derived = jax.jit(with_constants, static_argnums=0)(
        robot, jax.tree.map(lambda x: x[None], fields)
    )
    names = derived.keys() - fields.keys()
    assert len(names) == 4
    for name in names:
        assert_allclose(derived[name][0], getattr(model, name), rtol=1e-4, err_msg=name)


@pytest.mark.accelerator
class TestCudaKernels:
    @pytest.fixture(autouse=True)
    def taken(self, cuda, capfd):
        yield
        assert "no single kernel" not in capfd.readouterr().err

    @pytest.mark.parametrize("robot", [CHEETAH, slow(ANT)], ids=["cheetah", "ant"])
    def test_they_follow_the_c_engine(self, robot):
        assert_follows_the_c_engine(robot, "mjx", stride=7)

    @pytest.mark.slow
    def test_with_every_kind_of_constraint(self, tmp_path):
        robot = robot_of(tmp_path, option='integrator="implicitfast"')
        assert_follows_the_c_engine(robot, "mjx", stride=3)

    @pytest.mark.slow
    def test_with_every_variable_field(self, tmp_path):
        test_every_variable_field_takes_effect("mjx", tmp_path)

    def test_a_step_that_is_too_large_says_so_and_runs_anyway(self, tmp_path, monkeypatch, capfd):
        monkeypatch.setattr("costa_jax.kernels.scalars._MOST_SCALARS", 10)
        assert_follows_the_c_engine(robot_of(tmp_path, PENDULUM), "mjx")
        assert "no single kernel, as it has more than 10 operations" in capfd.readouterr().err


@pytest.mark.slow
class TestWarp:
    @pytest.fixture(autouse=True)
    def installed(self):
        pytest.importorskip("warp")

    @pytest.mark.accelerator
    @pytest.mark.parametrize("robot", [CHEETAH, ANT], ids=["cheetah", "ant"])
    def test_it_follows_the_c_engine_in_silence(self, robot, capfd):
        assert_follows_the_c_engine(robot, "warp")
        assert capfd.readouterr().out == ""

    def test_it_places_a_robot(self):
        before, _, _ = flailing(CHEETAH)
        placed, expected = (
            jax.jit(make_physics(CHEETAH, backend).place)(before.qpos, before.qvel)
            for backend in ("warp", "native")
        )
        assert_allclose(placed.torso, expected.torso, atol=1e-5)

    def test_an_overflow_ends_the_command_with_one_line(self, tmp_path):
        robot_of(tmp_path, more='<size nconmax="16" njmax="2"/>')
        (tmp_path / "crane.py").write_text(CRANE_ENVIRONMENT)
        line = "-m costa_jax collect crane.py --preset smoke --backend warp"
        ended = subprocess.run(
            [sys.executable, *line.split()], cwd=tmp_path, capture_output=True, text=True
        )
        assert (ended.returncode, ended.stdout) == (2, "")
        assert "Traceback" not in ended.stderr
        assert ended.stderr.endswith('more than <size nconmax="16" njmax="2"/>\n')
        assert not list(tmp_path.rglob("*.npz"))


def test_warp_is_asked_for_by_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "warp", None)
    with pytest.raises(InputError, match="needs the warp extra"):
        make_physics(CHEETAH, "warp")
