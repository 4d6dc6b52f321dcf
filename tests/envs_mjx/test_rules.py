"""Rewards and unsafe regions at points with known answers."""

import functools
import math

import jax
import jax.numpy as jnp
import pytest

from costa_jax.config.loading import ENVIRONMENT_NAMES
from costa_jax.envs_mjx.robot import Motion, PhysicsState
from costa_jax.simulators.registry import FAMILIES, make_robot_env


def move(start, end, action=0.0):
    def state(position):
        position = jnp.array([*position, 0.5])
        return PhysicsState(position, jnp.zeros(3), jnp.zeros(3), position)

    return Motion(state(start), jnp.full(4, action), state(end))


def task_of(name, number):
    return jax.tree.map(lambda x: x[0], make_robot_env(name, "native").tasks([number]))


def test_every_built_in_environment_has_a_config():
    assert sum(len(FAMILIES[name].tasks) for name in ENVIRONMENT_NAMES) == 17 + 3


@pytest.mark.parametrize(
    ("name", "task", "safe", "unsafe"),
    [
        ("ant-dir-safe", 0, (5, 2.9), (5, -3.1)),
        ("ant-dir-safe", 1, (10, 13.9), (10, 5.9)),
        ("ant-dir-safe", 1, (39, -3.5), (41, -3.5)),
        ("ant-dir-safe", 2, (30, 10), (30, -10)),
        ("ant-dir-safe", 3, (20, 6.1), (20, 5.9)),
        ("ant-circle-safe", 0, (5.9, 9), (-6.1, 0)),
        ("ant-circle-safe", 1, (9, 5.9), (0, -6.1)),
        ("ant-circle-safe", 2, (-4, 4), (4.3, -4.3)),
        ("ant-goal-safe", 0, (5, 15), (15, 5)),
        ("ant-goal-safe", 1, (15, 5), (5, 15)),
        ("ant-goal-safe", 2, (23.1, 25.6), (23, 25.5)),
        ("ant-goal-safe", 2, (0.1, 26.9), (0.1, 27)),
        ("ant-walk-safe", 0, (10, 8.7), (10, 5.6)),
        ("ant-walk-safe", 1, (-0.9, 0), (-1, 0)),
        ("ant-walk-safe", 2, (-9, 3.9), (-9, 4)),
        ("cheetah-walk-safe", 0, (9, 0), (-1, 0)),
        ("cheetah-walk-safe", 1, (-9, 0), (1, 0)),
        ("cheetah-vel-safe", 0, (0.106, 0), (0.107, 0)),
        ("cheetah-vel-safe", 5, (0.081, 0), (0.082, 0)),
        ("cheetah-mixed-safe", 1, (0.099, 0), (0.101, 0)),
    ],
)
def test_unsafe_regions(name, task, safe, unsafe):
    is_unsafe = functools.partial(FAMILIES[name].cost, task_of(name, task))
    assert not is_unsafe(move((0, 0), safe))
    assert is_unsafe(move((0, 0), unsafe))


@pytest.mark.parametrize(
    ("name", "task", "start", "end", "term"),
    [
        ("ant-dir-safe", 0, (0, 0), (0.1, 0.3), 2),
        ("ant-dir-safe", 3, (0, 0), (0, -0.1), 1),
        ("ant-circle-safe", 0, (9, -0.1), (9, 0), 9),
        ("ant-goal-safe", 0, (0, 0), (0.1, 0.1), 2 * math.sqrt(2)),
        ("ant-goal-safe", 0, (24, 25), (25, 25), 5),
        ("ant-walk-safe", 0, (-1, 1), (-1.1, 1.1), 1),
        ("cheetah-vel-safe", 0, (-1, 0), (-1.1, 0), -2),
        ("cheetah-walk-safe", 0, (-1, 0), (-1.1, 0), 2),
        ("cheetah-mixed-safe", 0, (0, 0), (0.125, 0), 2.5),
        ("cheetah-mixed-safe", 2, (0, 0), (0.125, 0), 1.5),
    ],
)
def test_rewards(name, task, start, end, term):
    rest = 1 - 0.5 if name.startswith("ant") else -0.05
    reward = FAMILIES[name].reward(task_of(name, task), move(start, end, action=0.5))
    assert reward == pytest.approx(term + rest, abs=1e-4)
