"""A back end moves a robot as the C engine does, or is not used."""

import contextlib
import dataclasses

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

import costa_jax
from costa_jax import Family, InputError, Robot
from costa_jax.envs_mjx.physics import backends as physics
from costa_jax.envs_mjx.physics import features, known, newton
from costa_jax.envs_mjx.physics.mjx_model import exact_colliders, mjx
from costa_jax.envs_mjx.physics.native import NativePhysics
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.envs_mjx.sensors import Sensors
from costa_jax.simulators.logs import action_range_of, read_logs
from costa_jax.simulators.registry import FAMILIES, make_job_env
from tests.marks import slow

ARM = """<mujoco>
  <option integrator="implicitfast" {option}>{flag}</option>
  <worldbody>
    <geom type="plane" size="1 1 1" pos="0 0 -0.25" {floor}/>
    <body>
      <joint name="j" axis="0 1 0" armature="0.1" {joint}/><site name="s"/>
      <geom name="g" size="0.05" pos="0.3 0 0" {geom}/>
    </body>{world}
  </worldbody>
  <actuator><position joint="j" kp="500" kv="100" {servo}/></actuator>{more}
</mujoco>"""
LIMITED = 'forcerange="-28 28" ctrlrange="-3 3"'
# A lone body with its mass off centre; and forces along one branch of a tree, and across two.
TANGLE = """<mujoco>
  <option integrator="implicitfast" timestep="0.01" gravity="0 0 0"/>
  <default>
    <geom size="0.1" pos="0.2 0.1 0" contype="0"/>
    <joint armature="0.05"/><general ctrlrange="-9 9"/>
  </default>
  <worldbody>
    <body><freejoint/><geom type="box" size=".3 .1 .02"/><site name="rotor" pos="0 .2 0"/></body>
    <body><joint name="a" actuatorfrcrange="-3 3"/><geom/>
      <body><joint name="b" axis="1 0 0"/><geom/></body>
      <body><joint name="c" axis="0 1 0" range="-60 60"/><geom/></body>
    </body>
  </worldbody>
  <tendon>
    <fixed name="along" damping="1" actuatorfrcrange="-6 6" actuatorfrclimited="true">
      <joint joint="a" coef="1"/><joint joint="b" coef="1"/>
    </fixed>
    <fixed name="across" damping="2"><joint joint="b" coef="1"/><joint joint="c" coef="1"/></fixed>
  </tendon>
  <actuator>
    <velocity site="rotor" gear="0 0 1 0 0 0.2" kv="5"/>
    <velocity joint="a" kv="2"/><velocity tendon="along" kv="2"/><velocity tendon="across" kv="1"/>
    <damper joint="b" kv="3" ctrlrange="0 1"/>
    <muscle joint="c" force="20" lengthrange="-1 1" ctrlrange="0 1"/>
  </actuator>
</mujoco>"""


def family_of(folder, xml, observe=lambda state: state.qvel, **more):
    (folder / "robot.xml").write_text(xml)
    robot = Robot(folder / "robot.xml", start_noise=more.pop("start_noise", 0))
    return Family("arm", robot, observe, lambda *_: 0, lambda *_: 0, tasks=[1.0, 2.0], **more)


def arm(folder, settings=None, **parts):
    blank = dict.fromkeys(("option", "flag", "floor", "joint", "geom", "world", "more"), "")
    return family_of(folder, ARM.format(**blank | {"servo": LIMITED} | parts), **settings or {})


def speed_after_a_step(env, action):
    state = env.physics.place(jnp.zeros((1, 1)), jnp.zeros((1, 1)))
    after, _ = env.step(state, jnp.full((1, 1), action), env.tasks([0]), jnp.ones(1, bool))
    return after.qvel[0, 0]


@pytest.mark.parametrize("option", ["", slow('cone="elliptic"')])
def test_a_servo_at_its_force_limit_pushes_with_that_force(option, tmp_path):
    family = arm(tmp_path, option=f'gravity="0 0 0" {option}')
    env = RobotEnv(family, "mjx")
    inertia = family.robot.model.dof_M0[0]
    assert_allclose(jax.jit(speed_after_a_step, static_argnums=0)(env, 1), 0.28 / inertia, 1e-5)


@pytest.mark.slow
def test_every_force_is_as_implicit_as_in_the_c_engine(tmp_path):
    assert RobotEnv(family_of(tmp_path, TANGLE), "mjx").backend == "mjx"


SIZES = {"plane": "1 1 1", "sphere": "0.1", "capsule": "0.05 0.1", "cylinder": "0.15 0.04"}


@pytest.mark.slow
def test_each_accepted_pair_of_shapes_touches_where_the_c_engine_says():
    rng = np.random.default_rng(0)
    for first, second in sorted(known.KNOWN["mjx"].pairs):
        one, other = (
            f'<geom type="{x}" size="{SIZES.get(x, "0.15 0.1 0.05")}"/>' for x in (first, second)
        )
        model = mujoco.MjModel.from_xml_string(
            f'<mujoco><worldbody><body euler="10 20 30">{one}</body>'
            f"<body><freejoint/>{other}</body></worldbody></mujoco>"
        )
        poses = np.hstack([rng.normal(0, 0.06, (40, 3)), rng.normal(size=(40, 4))])
        with exact_colliders():
            put, blank = mjx.put_model(model), mjx.make_data(model)

            def collide(qpos, put=put, blank=blank):
                contact = mjx.collision(put, mjx.kinematics(put, blank.replace(qpos=qpos)))
                contact = contact._impl.contact
                return jnp.hstack(
                    [contact.dist[:, None], contact.pos, contact.frame.reshape(-1, 9)]
                )

            found = np.asarray(jax.jit(jax.vmap(collide))(poses))
        data = mujoco.MjData(model)
        assert (found[..., 0] < 0).sum() > 20
        for data.qpos, ours in zip(poses, found, strict=True):
            mujoco.mj_fwdPosition(model, data)
            theirs = np.column_stack([data.contact.dist, data.contact.pos, data.contact.frame])
            # A pyramid is the same with either sign of a tangent.
            ours, theirs = (np.hstack([x[:, :7], abs(x[:, 7:])]) for x in (ours, theirs))
            ours = ours[ours[:, 0] < 0]
            assert len(ours) == len(theirs), (first, second)
            for contact in theirs:
                assert np.abs(ours - contact).max(axis=1).min() < 1e-4, (first, second)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"option": 'actuatorgroupdisable="0"'}, "disableactuator"),
        ({"option": 'noslip_iterations="3"'}, "noslip_iterations"),
        ({"option": 'density="1"', "geom": 'fluidshape="ellipsoid"'}, "geom_fluid"),
        ({"geom": 'adhesion="5"'}, "geom_adhesion"),
        ({"floor": 'surfacevel="1 0 0 0 0 0"'}, "geom_surfacevel"),
        ({"flag": '<flag override="enable"/>'}, "mjENBL_OVERRIDE"),
        ({"more": '<actuator><adhesion body="world" ctrlrange="0 1"/></actuator>'}, "mjTRN_BODY"),
        (
            {"world": '<body pos="9 0 0"><freejoint/><geom type="ellipsoid" size="1 2 3"/></body>'},
            "sphere-ellipsoid contacts",
        ),
    ],
)
def test_what_is_not_known_is_refused_by_name_and_auto_says_so(parts, cause, tmp_path, capfd):
    family = arm(tmp_path, **parts)
    with pytest.raises(InputError, match=rf"^MJX cannot .* \({cause}\); use --backend native$"):
        RobotEnv(family, "mjx")
    assert [RobotEnv(family, "auto", filmed).backend for filmed in (False, True)] == ["native"] * 2
    (line,) = capfd.readouterr().err.splitlines()
    assert cause in line


def test_a_field_that_is_new_to_mujoco_is_refused_unless_at_its_default(tmp_path, monkeypatch):
    lacking = known.KNOWN["mjx"]._replace(fields=known.KNOWN["mjx"].fields - {"geom_solimp"})
    monkeypatch.setitem(known.KNOWN, "mjx", lacking)
    features.require_known(arm(tmp_path)._sensors, "mjx")
    with pytest.raises(InputError, match="geom_solimp"):
        features.require_known(arm(tmp_path, geom='solimp="0.8"')._sensors, "mjx")


@pytest.mark.parametrize(("axis", "meet"), [("1 0 0", False), ("0 0 1", True)])
def test_other_shapes_are_refused_only_if_they_can_meet(axis, meet, tmp_path):
    wheels = "".join(
        f'<body pos="{x} 0 9"><joint axis="{axis}"/>'
        f'<geom type="cylinder" size="0.1 0.1" pos="{x} 0 0" contype="2" conaffinity="2"/></body>'
        for x in (-0.1, 0.1)
    )
    sensors = arm(tmp_path, world=wheels)._sensors
    with pytest.raises(InputError, match="cylinder-cylinder") if meet else contextlib.nullcontext():
        features.require_known(sensors, "mjx")


def test_dry_friction_holds_a_weaker_force():
    one = jnp.ones(1)
    friction = newton.Constraints(one[None], 99 * one, 0 * one, -one, one)
    forces = np.linspace(-0.9, 0.9, 7)[:, None]
    solve = jax.vmap(lambda force: newton.solve(one[None], force, friction, 5 * one, 10))
    assert_allclose(jax.jit(solve)(forces), forces / 100, atol=1e-6)


def test_what_nothing_reads_is_not_refused(tmp_path):
    sensors = """<sensor>
      <user dim="2"/><e_kinetic/><jointlimitfrc joint="j"/><contact site="s" reduce="netforce"/>
      <jointpos name="angle" joint="j"/><jointvel joint="j" delay="0.01" nsample="9"/>
    </sensor>"""
    parts = {"more": sensors, "flag": '<flag energy="enable"/>', "geom": 'fluidshape="ellipsoid"'}
    for settings in ({}, {"observe": lambda state: state.sensor("angle")}):
        family = arm(tmp_path, settings, joint='range="-9 9"', **parts)
        assert physics.make_physics(family.robot, "mjx", family._sensors)


class Imitation(NativePhysics):
    """In place of MJX: the C engine, on a model that may have been spoiled."""

    obstacle = None

    def kernel_obstacle(self, fields):
        return self.obstacle


@pytest.fixture
def imitate(monkeypatch):
    def install(edit=None, kind=Imitation):
        def make(robot, backend, sensors):
            if backend == "native":
                return NativePhysics(sensors)
            return kind(Sensors(dataclasses.replace(robot, edit=edit), sensors.readings))

        monkeypatch.setattr(physics, "make_physics", make)

    return install


@pytest.mark.parametrize(
    ("edit", "quantity"),
    [
        (lambda spec: setattr(spec.actuators[0], "forcerange", [-28, 27]), "qvel"),
        (lambda spec: setattr(spec.geom("g"), "friction", [1.2, 0, 0]), "qvel"),
        (lambda spec: setattr(spec.joint("j"), "solref_limit", [0.021, 1]), "qvel"),
        (lambda spec: setattr(spec.sensor("rate"), "cutoff", 1), r"sensor\('rate'\)"),
    ],
    ids=["force limit", "friction", "joint limit", "reading"],
)
def test_the_comparison_finds_a_small_difference(edit, quantity, imitate, tmp_path, capfd):
    imitate(edit)
    family = arm(
        tmp_path,
        {"observe": lambda state: state.sensor("rate")},
        joint='range="-30 90"',
        more='<sensor><jointvel name="rate" joint="j"/></sensor>',
    )
    with pytest.raises(InputError, match=f"{quantity} differs from the C engine's"):
        RobotEnv(family, "mjx")
    assert RobotEnv(family, "auto").backend == "native"
    assert len(capfd.readouterr().err.splitlines()) == 1


def test_the_comparison_gives_each_task_its_own_physics(imitate, tmp_path):
    class Deaf(Imitation):
        def step(self, state, controls, active, fields=None):
            return super().step(state, controls, active)

    settings = {"model": lambda task: {"dof_armature": jnp.full(1, 0.1 * task)}}
    imitate()
    assert RobotEnv(arm(tmp_path, settings), "auto").backend == "mjx"
    imitate(kind=Deaf)
    assert RobotEnv(arm(tmp_path, settings), "auto").backend == "native"


def test_auto_needs_the_kernel_on_a_cpu_alone_and_may_choose_while_tracing(
    imitate, tmp_path, monkeypatch, capfd
):
    imitate()
    monkeypatch.setattr(Imitation, "obstacle", "a cause")
    family = arm(tmp_path)
    chosen = []
    for platform in ("cpu", "gpu"):
        monkeypatch.setattr(jax, "default_backend", lambda platform=platform: platform)
        jax.eval_shape(lambda: chosen.append(RobotEnv(dataclasses.replace(family), "auto").backend))
    assert chosen == ["native", "mjx"]
    assert "(a cause)" in capfd.readouterr().err


def test_a_robot_that_blows_up_is_compared_in_silence(imitate, tmp_path, monkeypatch, capfd):
    imitate()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="the C engine blows up"):
        RobotEnv(arm(tmp_path, option='gravity="1e13 0 1e13"'), "mjx")
    assert capfd.readouterr() == ("", "")
    assert [path.name for path in tmp_path.iterdir()] == ["robot.xml"]


def test_an_action_spans_an_unclamped_range_except_in_older_files(tmp_path, monkeypatch):
    servo = 'ctrlrange="0 4" ctrllimited="false"'
    family = arm(
        tmp_path, servo=servo, option='gravity="0 0 0"', floor='contype="0" conaffinity="0"'
    )
    monkeypatch.setitem(FAMILIES, "arm", family)
    older = tmp_path / "older.npz"
    columns = dict.fromkeys(("obs", "action", "next_obs"), np.zeros((3, 1)))
    np.savez(older, **columns, reward=np.ones(3), cost=np.ones(3), terminal=np.ones(3, bool))
    imported = costa_jax.import_datasets("arm", older, tmp_path / "data")[0]
    speeds = []
    for file, ends in [(imported, [[0], [4]]), (older, [[-1], [1]])]:
        assert action_range_of([file], read_logs([file], "arm"), "arm") == ends
        env = make_job_env("arm", "native", bounds=tuple(map(tuple, ends)))
        speeds.append(speed_after_a_step(env, 0.5))
    assert_allclose(speeds[0] / speeds[1], 3 / 0.5, rtol=1e-5)


def test_start_noise_leaves_quaternions_of_length_1(tmp_path):
    ball = '<body><joint type="ball"/><geom size="1"/></body>'
    world = f'<body><freejoint/><geom size="1"/>{ball}</body>'
    env = RobotEnv(arm(tmp_path, {"start_noise": 0.3}, world=world), "native")
    qpos = env.reset(jax.random.split(jax.random.key(0), 9)).qpos
    assert_allclose(np.linalg.norm(qpos[:, 4:].reshape(9, 2, 4), axis=-1), 1, atol=1e-6)
    assert qpos.std(axis=0).min() > 0.005
