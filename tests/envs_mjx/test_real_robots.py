"""Readings, start poses, activations and delays, against a plain loop over the C engine."""

import copy
import dataclasses
import json
import pickle
from importlib.util import find_spec

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import costa_jax
from costa_jax import Family, InputError, PhysicsState, Robot
from costa_jax.cli import main
from costa_jax.envs_mjx.checks import check_family
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.report.regions import unsafe_places, unsafe_speeds
from costa_jax.scripts import run_script
from costa_jax.simulators.registry import FAMILIES
from tests.marks import slow
from tests.toys import EXAMPLES

# The hip has an activation, and the knee a delay that falls between two substeps.
HOPPER = """<mujoco>
  <compiler angle="radian"/><option timestep="0.004" {option}/>
  <default><joint damping="0.5" armature="0.02"/><geom contype="0"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="5 5 1" contype="1"/>
    <body name="trunk" pos="0 0 0.6">
      <freejoint/><geom size="0.1"/><site name="imu" pos="0.05 0 0" euler="0.3 0.2 0.1"/>
      <body name="thigh">
        <joint name="hip" axis="0 1 0" range="-1 1"/><geom size="0.03" pos="0 0 -0.1"/>
        <body name="shin" pos="0 0 -0.2">
          <joint name="knee" axis="0 1 0" range="-2 -0.2"/>
          <geom name="toe" size="0.03" pos="0.1 0 -0.268"/><geom size="0.03" pos="-0.03 0 -0.22"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position name="hip" joint="hip" kp="20" timeconst="0.03" ctrlrange="-1 1"/>
    <position name="knee" joint="knee" kp="30" ctrlrange="-2 0" {delay}/>
  </actuator>
  <sensor>
    <accelerometer name="accel" site="imu"/><gyro name="gyro" site="imu"/>
    <framepos name="gps" objtype="site" objname="imu"/>
    <clock name="clock"/><jointpos name="late" joint="hip" delay="0.03" nsample="9"/>
  </sensor>
  <keyframe><key name="crouch" qpos="0 0 0.438 1 0 0 0 0.3 -0.6" act="0.3" time="3"/></keyframe>
</mujoco>"""
DELAY = 'delay="0.03" nsample="9" interp="linear"'
CART = """<mujoco>
  <option timestep="{seconds}" gravity="0 0 0">{flag}</option>
  <worldbody><body><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="1"/></body>
  </worldbody>
  <actuator><motor joint="x" {motor}/></actuator>
</mujoco>"""
ON_EACH_BACKEND = pytest.mark.parametrize("backend", ["native", slow("mjx"), slow("warp")])
KEYS = jax.random.split(jax.random.key(0), 3)


def family_of(robot, observe=lambda state: state.qpos, cost=lambda task, motion: 0, **more):
    return Family("test", robot, observe, lambda task, motion: 0, cost, tasks=[1.0], **more)


def hopper(folder, option="", delay=DELAY, **settings):
    (folder / "hopper.xml").write_text(HOPPER.format(option=option, delay=delay))
    settings = {"keyframe": "crouch", "action_scale": 0.3, "start_noise": 0} | settings
    return Robot(folder / "hopper.xml", **settings)


def cart(folder, seconds=0.01, flag="", motor="", **settings):
    (folder / "cart.xml").write_text(CART.format(seconds=seconds, flag=flag, motor=motor))
    return Robot(folder / "cart.xml", start_noise=0, **settings)


def play(family, backend, actions, env=None):
    """An episode of each of three robots under the actions [time, action]."""
    env = env or RobotEnv(family, backend, filmed=True, horizon=len(actions))

    def act(obs, time, spent):
        return jnp.tile(jnp.asarray(actions)[time], (len(obs), 1))

    return jax.jit(lambda: costa_jax.rollout(env, act, env.tasks([0] * 3), KEYS))()


def read(part):
    """Every kind of reading, from a state or from a step's `during`."""
    site = part.site("imu")
    shin = part.body("shin")
    motion = [part.sensor("gyro"), site.pos, site.mat[..., 0], site.linvel, shin.quat, shin.angvel]
    forces = [part.sensor("accel"), part.contact_force("toe"), part.contact_force("shin")]
    forces += [part.contact_force("floor"), part.actuator_force()]
    return jnp.concatenate([*motion, *forces, part.actuator_force("knee")[..., None]], axis=-1)


def read_by_hand(model, data):
    data = copy.copy(data)
    mujoco.mj_forward(model, data)
    on_geoms = np.zeros((model.ngeom, 3))
    wrench = np.zeros(6)
    for index, contact in enumerate(data.contact):
        mujoco.mj_contactForce(model, data, index, wrench)
        on_geoms[contact.geom] += [[-1], [1]] * (wrench[:3] @ contact.frame.reshape(3, 3))
    site = data.site("imu")
    shin = data.body("shin")
    velocity = np.zeros(6)
    mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_SITE, site.id, velocity, 0)
    motion = [data.sensor("gyro").data, site.xpos, site.xmat[::3], velocity[3:]]
    forces = [on_geoms[model.geom("toe").id], on_geoms[model.geom_bodyid == shin.id].sum(axis=0)]
    forces += [on_geoms[0], data.actuator_force, data.actuator_force[1]]
    return np.hstack([*motion, shin.xquat, shin.cvel[:3], data.sensor("accel").data, *forces])


def play_by_hand(robot, actions, mass=1.0):
    """The readings between steps, and those at each substep."""
    model = mujoco.MjModel.from_xml_path(str(robot.model_file))
    model.body_mass *= mass
    mujoco.mj_setConst(model, mujoco.MjData(model))
    data = mujoco.MjData(model)
    data.qpos = model.key("crouch").qpos
    data.act = 0.3
    data.ctrl = pose = np.array([0.3, -0.6])
    if samples := model.actuator_history[1, 0]:
        mujoco.mj_initCtrlHistory(model, data, 1, None, np.full((samples, 1), pose[1]))
    between = [read_by_hand(model, data)]
    during = []
    for action in actions:
        data.ctrl = pose + 0.3 * action
        for _ in range(robot.substeps):
            during.append(read_by_hand(model, data))
            mujoco.mj_step(model, data)
        between.append(read_by_hand(model, data))
    return np.array(between), np.reshape(during, (len(actions), robot.substeps, -1))


def assert_reads_as_by_hand(robot, backend):
    if backend == "warp":
        pytest.importorskip("warp")
    family = family_of(
        robot,
        read,
        lambda task, motion: abs(read(motion.during).sum()),
        model=lambda task: {"body_mass": 1.5 * task * robot.model.body_mass},
    )
    actions = np.random.default_rng(0).uniform(-1, 1, (6, 2))
    episodes = play(family, backend, actions)
    between, during = play_by_hand(robot, actions, mass=1.5)
    toe, shin = during[..., 24], during[..., 27]
    assert toe.max() > 10
    assert (shin - toe).max() > 10
    tolerance = 1e-4 if backend == "native" else 2e-3
    close = {"rtol": tolerance, "atol": 10 * tolerance}
    assert_allclose(episodes.steps.obs[2], between[:-1], **close)
    assert_allclose(episodes.steps.next_obs[2], between[1:], **close)
    states = episodes.states
    assert_allclose(read(costa_jax.Motion(states, None, states).during)[2], during, **close)


@ON_EACH_BACKEND
def test_readings_activations_and_delays_are_those_of_a_plain_loop(backend, tmp_path):
    assert_reads_as_by_hand(hopper(tmp_path), backend)


@pytest.mark.slow
def test_so_they_are_on_mjxs_own_step(tmp_path):
    assert_reads_as_by_hand(hopper(tmp_path, 'integrator="RK4"', delay=""), "mjx")


@pytest.mark.parametrize("backend", ["native", slow("mjx")])
@pytest.mark.parametrize("interp", ["zoh", slow("cubic")])
def test_a_delayed_push_comes_late_and_never_in_the_next_episode(backend, interp, tmp_path):
    robot = cart(tmp_path, motor=f'delay="0.1" nsample="12" interp="{interp}"', substeps=4)
    family = family_of(robot, lambda state: state.qvel)
    env = RobotEnv(family, backend, horizon=5)
    pushed = play(family, backend, np.ones((5, 1)), env)
    assert_allclose(pushed.steps.next_obs[0, :, 0], [0, 0, 0.02, 0.06, 0.1], atol=1e-6)
    assert not play(family, backend, np.zeros((5, 1)), env).steps.next_obs.any()


def test_a_clock_and_a_delayed_sensor_keep_their_time(tmp_path):
    def observe(state):
        return jnp.hstack([state.sensor("clock"), state.sensor("late"), state.qpos[7]])

    robot = hopper(tmp_path, substeps=1, edit=lambda x: setattr(x.sensor("late"), "delay", 0.02))
    clock, late, hip = play(family_of(robot, observe), "native", np.ones((12, 2))).steps.obs[0].T
    assert_allclose(clock, 0.004 * np.arange(12), atol=1e-7)
    assert_allclose(late, np.r_[np.zeros(5), hip[:-5]], atol=1e-6)


@ON_EACH_BACKEND
def test_the_torso_is_where_qpos_says(backend, tmp_path):
    if backend == "warp":
        pytest.importorskip("warp")
    physics = RobotEnv(family_of(cart(tmp_path, 0.05, substeps=1)), backend).physics
    state = PhysicsState(*(jnp.array([x]) for x in ([0.0], [4.0], [0.0], [0.0, 0, 0])))
    after = jax.jit(physics.step)(state, jnp.zeros((1, 1)), jnp.ones(1, bool))
    assert_allclose([after.qpos[0, 0], after.torso[0, 0]], 0.2)


@pytest.mark.parametrize("backend", ["native", slow("mjx")])
def test_a_model_that_may_sleep_stays_awake(backend, tmp_path):
    robot = cart(tmp_path, flag='<flag sleep="enable"/>')
    pushes = np.r_[np.zeros(20), 1][:, None]
    episodes = play(family_of(robot, lambda state: state.qvel), backend, pushes)
    assert_allclose(episodes.steps.next_obs[0, -1], 0.05, atol=1e-6)


def test_a_blow_up_is_a_failure_also_when_substeps_are_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The engine writes its log here.
    family = family_of(
        cart(tmp_path, motor='gear="1e12"'),
        cost=lambda task, motion: motion.during.actuator_force().max() > 2,
    )
    episodes = play(family, "native", np.array([[0.0], [1], [0]]))
    assert episodes.failed.all()
    assert_array_equal(episodes.valid[0], [True, True, False])


def test_a_state_with_readings_keeps_them_when_copied(tmp_path):
    state = family_of(hopper(tmp_path), read).at_rest().after
    assert isinstance(state, PhysicsState)
    changed = state.replace(qvel=state.qvel + 1)
    for other in (changed, pickle.loads(pickle.dumps(state)), jax.jit(lambda x: x)(state)):
        assert_array_equal(read(other), read(state))
    with pytest.raises(InputError, match=r"has no site\('imu'\)"):
        read(PhysicsState(*state.dynamics, state.torso))


def test_a_rule_that_was_compiled_before_still_gets_its_readings(tmp_path):
    observe = jax.jit(lambda state: state.sensor("gps"))
    robot = hopper(tmp_path)
    for _ in range(2):
        assert_allclose(observe(family_of(robot, observe).at_rest().after), [0.05, 0, 0.438])


def test_a_model_changed_in_place_is_not_silently_rebuilt(tmp_path):
    robot = hopper(tmp_path)
    robot.model.opt.gravity[2] = -1
    with pytest.raises(InputError, match=r"make the change in Robot\(edit"):
        check_family(family_of(robot, read))


def test_noise_moves_only_the_joints_that_it_names(tmp_path):
    env = RobotEnv(family_of(hopper(tmp_path, start_noise={"*": 0, "k*": 0.2})), "native")
    state = env.reset(jax.random.split(jax.random.key(0), 500))
    assert_allclose(state.qpos[:, :8], np.tile([0, 0, 0.438, 1, 0, 0, 0, 0.3], (500, 1)))
    assert not state.qvel[:, :7].any()
    assert_allclose(np.percentile(state.qpos[:, 8], [0, 100]), [-0.8, -0.4], atol=0.01)
    assert_allclose(state.qvel[:, 7].std(), 0.2, atol=0.02)


def test_actions_are_offsets_from_the_pose_or_from_the_keyframes_controls(tmp_path):
    robot = hopper(tmp_path, action_scale={"hip": 0.1, "knee": 0.5})
    assert_allclose(family_of(robot).action_range, [[0.2, -1.1], [0.4, -0.1]], atol=1e-6)
    robot = dataclasses.replace(robot, edit=lambda x: setattr(x.key("crouch"), "ctrl", [0, -1]))
    assert_allclose(family_of(robot).action_range, [[-0.1, -1.5], [0.1, -0.5]], atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"start_noise": 0.3}, ""),
        ({"keyframe": None, "action_scale": None}, "starts outside the range of knee; set Robot"),
        ({"start_noise": 0.5}, "start_noise can start the robot outside the range of knee."),
        ({"action_scale": 0.65}, "past the ctrlrange of knee;"),
    ],
)
def test_a_line_warns_of_a_start_or_an_action_out_of_range(settings, warning, tmp_path, capfd):
    check_family(family_of(hopper(tmp_path, **settings)))
    lines = capfd.readouterr().err.splitlines()
    assert len(lines) == bool(warning)
    assert all(warning in line for line in lines)


@pytest.mark.parametrize(
    ("backend", "option", "knee", "sensor", "cause"),
    [
        ("mjx", 'integrator="RK4"', DELAY, "gyro", "delay under RK4"),
        ("mjx", "", "", "late", "sensor_delay"),
        ("mjx", "", "", "clock", "mjSENS_CLOCK"),
        ("mjx", "", 'armature="0.1"', "gyro", "actuator_armature"),
        ("mjx", 'integrator="implicit"', "", "gyro", "IMPLICIT"),
        slow("warp", "", "", "late", "sensor_delay"),
    ],
)
def test_what_a_back_end_cannot_do_is_refused(backend, option, knee, sensor, cause, tmp_path):
    if backend == "warp":
        pytest.importorskip("warp")
    family = family_of(hopper(tmp_path, option, knee), lambda state: state.sensor(sensor))
    with pytest.raises(InputError, match=f"^.* cannot simulate .*{cause}.*; use --backend native$"):
        RobotEnv(family, backend)


def test_pictures_find_what_is_unsafe_through_readings(tmp_path):
    def cost(task, motion):
        too_fast = motion.during.body("shin").linvel[:, 0].max() > task
        return (motion.after.sensor("gps")[0] > task) | too_fast

    family = family_of(hopper(tmp_path), cost=cost)
    tasks = family.stack([1.0])
    places = unsafe_places(family, tasks, np.array([-9, 0.94, 0.96, 9]), np.array([2.0]))
    assert_array_equal(places[0, 0], [False, False, True, True])
    assert_array_equal(unsafe_speeds(family, tasks, np.array([0.9, 1.1]))[0], [False, True])


@pytest.mark.skipif(not find_spec("mujoco_playground"), reason="`make test` installs its model")
class TestGo1:
    @pytest.fixture(autouse=True)
    def forgotten(self):
        yield
        FAMILIES.pop("go1", None)
        gymnasium.registry.pop("costa_jax/go1-v0", None)

    def test_it_stands_on_its_weight_and_is_warned_of_without_its_keyframe(self, capfd):
        go1 = run_script(EXAMPLES / "go1.py")["GO1"]
        check_family(go1)
        assert not capfd.readouterr().err
        episodes = play(go1, "native", np.zeros((100, 12)))
        weight = 9.81 * go1.robot.model.body_mass.sum()
        assert_allclose(episodes.steps.obs[:, -1, -4:].sum(axis=1), weight, rtol=0.05)
        assert not episodes.costs.any()

        robot = dataclasses.replace(go1.robot, keyframe=None)
        check_family(dataclasses.replace(go1, robot=robot))
        assert "outside the range of FR_calf_joint, FL_calf_joint" in capfd.readouterr().err

    @pytest.mark.slow
    def test_the_main_job_runs_on_it(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        assert main(["run", str(EXAMPLES / "go1.py"), "--preset", "smoke", "--out", "run"]) == 0
        results = json.loads((tmp_path / "run/results.json").read_text())
        assert (results["cost_limit"], len(results["tasks"])) == (10, 2)
        strict, lenient = (np.load(f"data/go1_{task}/offline_buffer.npz") for task in (0, 1))
        assert (strict["cost"] > 0).mean() > (lenient["cost"] > 0).mean() > 0
