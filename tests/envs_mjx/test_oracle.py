"""The environments against the original's, from set states."""

import functools
from types import SimpleNamespace

import gymnasium
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from costa_jax.envs_mjx.physics.backends import make_physics
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.simulators.registry import FAMILIES, make_robot_env
from tests.marks import slow

PUBLISHED = [name for name in FAMILIES if name != "cheetah-mixed-safe"]


def replay(env, case, steps):
    state = env.physics.place(case["qpos"], case["qvel"])
    assert_allclose(env.observe(state), case["first_obs"], atol=1e-5)
    active = np.ones(len(case["task"]), bool)
    for time in range(steps):
        state, outcome = env.step(state, case["action"][:, time], env.tasks(case["task"]), active)
        expected = {name: case[name][active, time] for name in ("obs", "reward", "cost")}
        assert_array_equal(outcome.cost[active], expected["cost"])
        assert_array_equal(outcome.terminated[active], case["terminated"][active, time])
        obs_error = np.abs(env.observe(state)[active] - expected["obs"]).max(axis=1)
        yield obs_error, np.abs(outcome.reward[active] - expected["reward"])
        active = active & ~np.asarray(outcome.terminated)


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_native_matches_the_original(oracle, name):
    case = oracle("environments.npz", name)
    assert set(case["task"]) == set(range(make_robot_env(name, "native").spec.tasks))
    first, second = replay(make_robot_env(name, "native"), case, steps=2)
    assert first[0].max() < 1e-5
    assert second[0].max() < 1e-3
    # A reward divides a difference of float32 positions by 0.05 s.
    assert max(first[1].max(), second[1].max()) < 5e-4


@functools.cache
def compiled_mjx(robot):
    physics = make_physics(robot, "mjx")
    return SimpleNamespace(place=jax.jit(physics.place), step=jax.jit(physics.step))


@pytest.mark.parametrize("name", [x if "cheetah" in x else slow(x) for x in PUBLISHED])
def test_mjx_matches_the_original(oracle, name):
    # Cases repeat up to one size per robot, so that each robot compiles once.
    size = 192 if name.startswith("ant") else 288
    case = oracle("environments.npz", name)
    case = {field: np.resize(x, (size, *x.shape[1:])) for field, x in case.items()}
    env = RobotEnv(FAMILIES[name], "mjx")
    env.physics = compiled_mjx(env.family.robot)
    ((obs_error, reward_error),) = replay(env, case, steps=1)
    assert np.median(obs_error) < 1e-4
    assert np.median(reward_error) < 1e-4
    assert reward_error.max() < 1e-3


@pytest.mark.parametrize("name", PUBLISHED)
def test_gymnasium_adapter_matches_the_original(oracle, name):
    case = oracle("environments.npz", name)
    for row in range(0, len(case["task"]), 19):
        env = gymnasium.make(f"costa_jax:costa_jax/{name}-v0", task=case["task"][row])
        env.reset(seed=0)
        env.unwrapped.set_state(case["qpos"][row], case["qvel"][row])
        obs, reward, terminated, _, info = env.step(case["action"][row, 0])
        assert_allclose(obs, case["obs"][row, 0], atol=1e-5)
        assert reward == pytest.approx(case["reward"][row, 0], abs=5e-4)
        assert (info["cost"], terminated) == (case["cost"][row, 0], case["terminated"][row, 0])
