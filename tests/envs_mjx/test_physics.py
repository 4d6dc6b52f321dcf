"""Both back ends against a plain loop over Gymnasium's own model file."""

import dataclasses
import re
from importlib.resources import files

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from costa_jax.envs_mjx.physics.backends import make_physics
from costa_jax.envs_mjx.robots.ant import ANT
from costa_jax.envs_mjx.robots.cheetah import CHEETAH
from costa_jax.simulators.registry import make_robot_env


def start(env, count):
    return jax.jit(env.reset)(jax.random.split(jax.random.key(0), count))


def gymnasium_model(robot):
    path = files("gymnasium") / "envs/mujoco/assets" / robot.model_file
    return mujoco.MjModel.from_xml_path(str(path))


@pytest.mark.parametrize("robot", [ANT, CHEETAH])
def test_our_model_moves_as_gymnasiums_whichever_part_hits_the_floor(robot, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warnings to a file.
    ours, theirs = (mujoco.MjData(m) for m in (robot.model, gymnasium_model(robot)))
    rng, touched = np.random.default_rng(0), set()
    for _ in range(200):
        pose = theirs.model.qpos0 + rng.normal(0, 1, theirs.model.nq)
        for data in (ours, theirs):
            mujoco.mj_resetData(data.model, data)
            data.qpos, data.qvel = pose, 1
            mujoco.mj_step(data.model, data)
        assert_allclose(ours.qvel, theirs.qvel, atol=1e-6)
        touched.update(theirs.contact.geom.flat)
    assert len(touched) == theirs.model.ngeom


@pytest.mark.accelerator
@pytest.mark.parametrize(
    ("name", "backend"),
    [
        ("cheetah-walk-safe", "native"),
        ("ant-dir-safe", "native"),
        ("cheetah-walk-safe", "mjx"),
        ("ant-dir-safe", "mjx"),
    ],
)
def test_steps_match_a_plain_loop_and_a_blow_up_stays_in_its_row(
    name, backend, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warnings to a file.
    env = make_robot_env(name, backend)
    model = gymnasium_model(env.family.robot)
    data = mujoco.MjData(model)

    # Row 0 is sound, row 1 explodes, row 2 gets a NaN action, and row 3 has already ended.
    first = start(env, 4)
    first = first.replace(qvel=first.qvel.at[1].set(1e9))
    data.qpos, data.qvel = first.qpos[0], first.qvel[0]
    state, step = first, jax.jit(env.step)
    for action in np.random.default_rng(0).uniform(-2, 2, (3, 4, model.nu)):
        action[2, 0] = np.nan
        state, outcome = step(state, action, env.tasks([0] * 4), jnp.arange(4) < 3)
        data.ctrl = np.clip(action[0], -1, 1)
        mujoco.mj_step(model, data, nstep=5)

    assert_allclose(state.qpos[0], data.qpos, atol=1e-4)
    assert_allclose(state.torso[0], data.body("torso").xpos, atol=1e-4)
    assert_array_equal(state.qpos[1:], first.qpos[1:])
    assert_array_equal(outcome.failed, [False, True, True, False])
    assert_array_equal(outcome.terminated, outcome.failed)
    assert_array_equal(outcome.cost, [0, 1, 1, 0])
    assert_array_equal(outcome.reward[1:], 0)


def test_starts_follow_the_stated_distribution():
    env = make_robot_env("ant-dir-safe", "native")
    state = start(env, 2000)
    offset = np.delete(state.qpos - env.model.qpos0, np.s_[3:7], axis=1)  # But for the quaternion.
    assert np.abs(offset).max() <= 0.1 + 1e-6
    assert_allclose(offset.std(axis=0), 0.1 / np.sqrt(3), rtol=0.1)
    assert_allclose(state.qvel.std(axis=0), 0.1, rtol=0.1)


@pytest.mark.parametrize("robot", [ANT, CHEETAH])
def test_models_load_silently(robot, capfd):
    assert dataclasses.replace(robot).step_seconds == pytest.approx(0.05)
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU calls LAPACK")
@pytest.mark.slow
def test_mjxs_own_solver_factorises_in_batches_too_small_to_deadlock_a_cpu(monkeypatch):
    monkeypatch.setattr("costa_jax.envs_mjx.physics.mjx.solver_obstacle", lambda _: "a test")
    state = jax.eval_shape(lambda: start(make_robot_env("cheetah-walk-safe", "native"), 4001))
    step = jax.jit(make_physics(CHEETAH, "mjx").step)
    lowered = step.lower(state, jnp.zeros((4001, 6)), jnp.ones(4001))
    batches = re.findall(r"@lapack_spotrf.*\(tensor<(\d+)x9x9xf32>\)", lowered.as_text())
    assert batches
    assert max(map(int, batches)) * 9**3 < 200_000
    assert lowered.out_info.qpos.shape == (4001, 9)


@pytest.mark.slow
def test_mjx_multiplies_at_the_highest_precision():
    env = make_robot_env("cheetah-walk-safe", "mjx")
    with jax.default_matmul_precision("bfloat16"):
        traced = jax.jit(env.physics.step).trace(start(env, 1), jnp.zeros((1, 6)), jnp.ones(1))
        lowered = traced.lower(lowering_platforms=("tpu",))
    products = re.findall(r"stablehlo\.dot_general.*xf32>", lowered.as_text())
    assert products
    assert all("HIGHEST, HIGHEST" in line for line in products)
