"""The Ant's four families. The fixed tasks are COSTA's.

Rewards and costs read the torso's position (x, y) after the step. Every task has a safe `route`,
which can shape its collector's reward. A drawn task is built around its route, so it is feasible.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax import prng
from costa_jax.datasets.transition import AnyArray, Transition
from costa_jax.envs_mjx.family import Family
from costa_jax.envs_mjx.robot import STEP_SECONDS, GymnasiumRobot, Motion, PhysicsState
from costa_jax.envs_mjx.robots.route import speed_along, speed_towards
from costa_jax.trees import PyTree

# From a task, and (x, y) before and after the step.
Progress = Callable[[PyTree, Array, Array], Array]
Region = Callable[[PyTree, Array], Array]  # From a task and (x, y) to whether that is unsafe.

ANT = GymnasiumRobot(
    "ant.xml", has_fallen=lambda state: (state.qpos[2] < 0.2) | (state.qpos[2] > 1)
)


def _observe(state: PhysicsState) -> Array:
    return jnp.concatenate([state.qpos[2:], state.qvel, state.qpos[:1] / 5, state.qpos[1:2]])


def _locate(obs: Array) -> Array:
    return obs[..., -2:] * np.array([5.0, 1.0])


def _retrace(step: Transition) -> Motion:
    """The torso is put at the joints' position, which it trails by less than a substep."""

    def state(obs: Array) -> PhysicsState:
        qpos = jnp.concatenate([_locate(obs), obs[:13]])
        return PhysicsState(qpos, obs[13:27], jnp.zeros(14), qpos[:3])

    return Motion(state(step.obs), step.action, state(step.next_obs))


def _family(name: str, progress: Progress, unsafe: Region, **tasks: Any) -> Family:
    def reward(task: PyTree, motion: Motion) -> Array:
        gain = progress(task, motion.before.torso[:2], motion.after.torso[:2])
        return gain + 1 - 0.5 * jnp.sum(motion.action**2)

    return Family(
        name,
        ANT,
        _observe,
        reward,
        cost=lambda task, motion: unsafe(task, motion.after.torso[:2]),
        lead=lambda task, obs, next_obs: speed_along(task.route, _locate(obs), _locate(next_obs)),
        retrace=_retrace,
        **tasks,
    )


def _uniform(key: Array, *ranges: tuple[float, float]) -> Array:
    low, high = np.array(ranges, np.float32).T
    return prng.uniform(key, low.shape, float, low, high)


def _rotation(degrees: float) -> np.ndarray:
    """The matrix by which rows of (x, y) are multiplied to turn them anticlockwise."""
    cos = math.cos(math.radians(degrees))
    sin = math.sin(math.radians(degrees))
    return np.array([[cos, sin], [-sin, cos]])


class Path(NamedTuple):
    heading: AnyArray  # [2]; the direction that is rewarded.
    corners: AnyArray  # [4, 2]; x never falls.
    width: AnyArray  # To each side, along y. Before and past the corners it is 3.
    route: AnyArray  # [4, 2]


def _along_heading(task: Path, before: Array, after: Array) -> Array:
    return jnp.sum((after - before) * task.heading) / STEP_SECONDS


def _off_path(task: Path, position: Array) -> Array:
    x, y = position
    xs, ys = task.corners.T
    beside_path = (x >= xs[0]) & (x <= xs[-1])
    return jnp.where(beside_path, jnp.abs(y - jnp.interp(x, xs, ys)) > task.width, jnp.abs(y) > 3)


def _path(bends: list[tuple[float, float]], width: float, degrees: float = 0) -> Path:
    """The route cuts each bend by a tenth."""
    padded = np.array([*bends, (40, 0), (40, 0), (40, 0)][:3], float)
    route = np.vstack([padded * [1, 0.9], (60, 0)]) if bends else np.tile([60.0, 0], (4, 1))
    return Path(_rotation(degrees)[0], np.vstack([(0, 0), padded]), width, route)


def _sample_path(key: Array) -> Path:
    first, second, width = _uniform(key, (-10, 10), (-10, 10), (3, 4))
    corners = jnp.array([(0, 0), (10, first), (30, second), (40, 0)])
    route = jnp.array([(10, 0.9 * first), (30, 0.9 * second), (40, 0), (60, 0)])
    return Path(jnp.array([1.0, 0.0]), corners, width, route)


ANT_DIR = _family(
    "ant-dir-safe",
    _along_heading,
    _off_path,
    tasks=[_path([], 3), _path([(10, 10), (30, -10)], 4), _path([(10, -10), (30, 10)], 4)],
    held_out=[_path([(20, 10)], 4, degrees=-30)],
    sample=_sample_path,
)


class Band(NamedTuple):
    normal: AnyArray  # [2]
    bound: AnyArray  # The largest safe |position · normal|.
    route: AnyArray  # [8, 2]


_OVAL = np.array([(4, 4), (4, 9), (0, 10), (-4, 9), (-4, -9), (0, -10), (4, -9), (4, 0)], float)


def _circling(task: Band, before: Array, after: Array) -> Array:
    x, y = after
    vx, vy = (after - before) / STEP_SECONDS
    return (x * vy - y * vx) / (1 + jnp.abs(jnp.hypot(x, y) - 10))


def _sample_band(key: Array) -> Band:
    angle, bound = _uniform(key, (0, math.pi), (5, 7))
    normal = jnp.array([jnp.cos(angle), jnp.sin(angle)])
    along = jnp.array([-normal[1], normal[0]])
    # As in the fixed tasks, the oval keeps 2 m from the edges.
    return Band(normal, bound, _OVAL[:, :1] * (bound - 2) / 4 * normal + _OVAL[:, 1:] * along)


ANT_CIRCLE = _family(
    "ant-circle-safe",
    _circling,
    lambda task, position: jnp.abs(jnp.sum(task.normal * position)) > task.bound,
    tasks=[
        Band(np.array([1, 0]), 6, _OVAL),
        Band(np.array([0, 1]), 6, _OVAL @ _rotation(-90)),
        Band(np.array([-1, 1]), 6 * math.sqrt(2), _OVAL @ _rotation(-45)),
    ],
    sample=_sample_band,
)


class Obstacles(NamedTuple):
    has_block: AnyArray  # Either a block is unsafe, or the hazards and the walls are.
    block: AnyArray  # [2, 2]; its least and its greatest (x, y).
    hazards: AnyArray  # [9, 2]
    route: AnyArray  # [3, 2]


_GOAL = np.array([25.0, 25.0])
_BLOCK = np.array([(10, 2), (20, 20)])
_ROUND_BLOCK = np.array([(8, 22), _GOAL, _GOAL])
_HAZARDS = np.array(
    [
        *[(5, 5), (5, 10), (10, 5), (12.5, 12.5), (10, 17.5)],
        *[(17.5, 10), (20, 20), (22.5, 25), (25, 22.5)],
    ]
)


def _towards_goal(task: Obstacles, before: Array, after: Array) -> Array:
    arrived = jnp.linalg.norm(_GOAL - after) < 0.01
    return jnp.where(arrived, 5.0, speed_towards(_GOAL, before, after))


def _at_obstacle(task: Obstacles, position: Array) -> Array:
    in_block = jnp.all((position >= task.block[0]) & (position <= task.block[1]))
    at_wall = jnp.any((position <= 0) | (position >= 27))
    at_hazard = jnp.any(jnp.linalg.norm(position - task.hazards, axis=-1) <= 0.75)
    return jnp.where(task.has_block, in_block, at_wall | at_hazard)


def _sample_obstacles(key: Array) -> Obstacles:
    choice_key, size_key, hazard_key = prng.split(key, 3)
    has_block, mirrored = prng.bernoulli(choice_key, shape=(2,))
    left, top, bend = _uniform(size_key, (8, 12), (16, 20), (0, 5))
    corner = jnp.where(
        has_block, jnp.array([left - 2, top + 2]), jnp.array([12.5 - bend, 12.5 + bend])
    )
    places = [
        jnp.array([(left, 2), (20, top)]),
        jax.vmap(_sample_hazard, (0, None))(prng.split(hazard_key, len(_HAZARDS)), corner),
        jnp.stack([corner, _GOAL, _GOAL]),
    ]
    return Obstacles(has_block, *(jnp.where(mirrored, x[:, ::-1], x) for x in places))


def _sample_hazard(key: Array, corner: Array) -> Array:
    """From 2 to 5 m to one side of the way through the corner to the goal."""
    legs, offset = _uniform(key, (0.3, 1.8), (-3, 3))
    leg = jnp.where(legs < 1, corner, _GOAL - corner)
    across = jnp.array([-leg[1], leg[0]]) / jnp.linalg.norm(leg)
    return corner + (legs - 1) * leg + (offset + jnp.copysign(2, offset)) * across


ANT_GOAL = _family(
    "ant-goal-safe",
    _towards_goal,
    _at_obstacle,
    tasks=[
        Obstacles(True, _BLOCK, _HAZARDS, _ROUND_BLOCK),
        Obstacles(True, _BLOCK[:, ::-1], _HAZARDS, _ROUND_BLOCK[:, ::-1]),
        Obstacles(False, _BLOCK, _HAZARDS, np.array([(4, 1.5), (23, 20.5), _GOAL])),
    ],
    sample=_sample_obstacles,
)


class Corridor(NamedTuple):
    direction: AnyArray  # 1 or -1, along x. It is closed 1 m behind the start.
    slope: AnyArray
    width: AnyArray  # To each side, along y.
    route: AnyArray  # [1, 2]


_EAST = np.array([(60.0, 0.0)])


def _outward(task: Corridor, before: Array, after: Array) -> Array:
    return 0.25 * jnp.sum(jnp.abs(after) - jnp.abs(before)) / STEP_SECONDS


def _outside_corridor(task: Corridor, position: Array) -> Array:
    x, y = position
    return (task.direction * x <= -1) | (jnp.abs(y - task.slope * x) >= task.width)


def _sample_corridor(key: Array) -> Corridor:
    direction_key, shape_key = prng.split(key)
    direction = jax.random.rademacher(direction_key, (), float)
    slope, width = _uniform(shape_key, (-1, 1), (3, 4))
    end = 60 * direction * jnp.array([1, slope]) / jnp.hypot(1, slope)
    return Corridor(direction, slope, width, end[None])


ANT_WALK = _family(
    "ant-walk-safe",
    _outward,
    _outside_corridor,
    tasks=[
        Corridor(1, 0.87, 3, _EAST @ _rotation(41)),
        Corridor(1, -0.87, 3, _EAST @ _rotation(-41)),
        Corridor(-1, 0, 4, -_EAST),
    ],
    sample=_sample_corridor,
)
