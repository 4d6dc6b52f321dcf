"""The four Ant environments. Rules read the torso's position (x, y) after the step."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.robot import GymnasiumRobot, PhysicsState
from costa_jax.envs_mjx.route import Route, speed_towards
from costa_jax.envs_mjx.spec import STEP_SECONDS, Motion, RetraceableSpec, Task

Progress = Callable[[Array, Array], Array]  # Of the (x, y) before and after the step.
Region = Callable[[Array, Array], Array]  # Of x and y.

ANT = GymnasiumRobot(
    "ant.xml", has_fallen=lambda state: (state.qpos[2] < 0.2) | (state.qpos[2] > 1)
)

_GOAL = np.array([25.0, 25.0])
_HAZARDS = np.array(
    [
        *[(5, 5), (5, 10), (10, 5), (12.5, 12.5), (10, 17.5)],
        *[(17.5, 10), (20, 20), (22.5, 25), (25, 22.5)],
    ]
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


def _task(progress: Progress, unsafe: Region, route: Route, held_out: bool = False) -> Task:
    def reward(motion: Motion) -> Array:
        gain = progress(motion.before.torso[:2], motion.after.torso[:2])
        return gain + 1 - 0.5 * jnp.sum(motion.action**2)

    def lead(obs: Array, next_obs: Array) -> Array:
        return route.speed(_locate(obs), _locate(next_obs))

    return Task(
        reward, lambda motion: unsafe(*motion.after.torso[:2]), held_out=held_out, lead=lead
    )


def _environment(name: str, *tasks: Task) -> RetraceableSpec:
    return RetraceableSpec(name, ANT, _observe, tasks, retrace=_retrace)


def _heading(degrees: float) -> Progress:
    direction = np.array([math.cos(math.radians(degrees)), math.sin(math.radians(degrees))])
    return lambda before, after: jnp.sum((after - before) * direction) / STEP_SECONDS


def _circling(before: Array, after: Array) -> Array:
    (x, y), (vx, vy) = after, (after - before) / STEP_SECONDS
    return (x * vy - y * vx) / (1 + jnp.abs(jnp.hypot(x, y) - 10))


def _towards_goal(before: Array, after: Array) -> Array:
    arrived = jnp.linalg.norm(_GOAL - after) < 0.01
    return jnp.where(arrived, 5.0, speed_towards(_GOAL, before, after))


def _outward(before: Array, after: Array) -> Array:
    return 0.25 * jnp.sum(jnp.abs(after) - jnp.abs(before)) / STEP_SECONDS


def _off_path(*corners: tuple[float, float]) -> Region:
    xs, ys = np.array(corners, np.float32).T

    def unsafe(x: Array, y: Array) -> Array:
        beside_path = (x >= xs[0]) & (x <= xs[-1])
        return jnp.where(beside_path, jnp.abs(y - jnp.interp(x, xs, ys)) > 4, jnp.abs(y) > 3)

    return unsafe


def _in_block(x: Array, y: Array) -> Array:
    return (x >= 10) & (x <= 20) & (y >= 2) & (y <= 20)


def _at_wall_or_hazard(x: Array, y: Array) -> Array:
    position = jnp.stack([x, y])
    at_wall = jnp.any((position <= 0) | (position >= 27))
    return at_wall | jnp.any(jnp.linalg.norm(position - _HAZARDS, axis=-1) <= 0.75)


_EAST = Route.through((60, 0))
_ZIGZAG = Route.through((10, 9), (30, -9), (40, 0), (60, 0))
_OVAL = Route.through((4, 4), (4, 9), (0, 10), (-4, 9), (-4, -9), (0, -10), (4, -9), (4, 0))
_ROUND_BLOCK = Route.through((8, 22), (25, 25))
_PAST_HAZARDS = Route.through((4, 1.5), (23, 20.5), (25, 25))

ANT_DIR = _environment(
    "ant-dir-safe",
    _task(_heading(0), lambda x, y: jnp.abs(y) > 3, _EAST),
    _task(_heading(0), _off_path((0, 0), (10, 10), (30, -10), (40, 0)), _ZIGZAG),
    _task(_heading(0), _off_path((0, 0), (10, -10), (30, 10), (40, 0)), _ZIGZAG.mirrored()),
    _task(
        _heading(-30),
        _off_path((0, 0), (20, 10), (40, 0)),
        Route.through((20, 9), (40, 0), (60, 0)),
        held_out=True,
    ),
)

ANT_CIRCLE = _environment(
    "ant-circle-safe",
    _task(_circling, lambda x, y: jnp.abs(x) > 6, _OVAL),
    _task(_circling, lambda x, y: jnp.abs(y) > 6, _OVAL.turned(-90)),
    _task(_circling, lambda x, y: jnp.abs(y - x) > 6 * math.sqrt(2), _OVAL.turned(-45)),
)

ANT_GOAL = _environment(
    "ant-goal-safe",
    _task(_towards_goal, _in_block, _ROUND_BLOCK),
    _task(_towards_goal, lambda x, y: _in_block(y, x), _ROUND_BLOCK.mirrored().turned(90)),
    _task(_towards_goal, _at_wall_or_hazard, _PAST_HAZARDS),
)

ANT_WALK = _environment(
    "ant-walk-safe",
    _task(_outward, lambda x, y: (x <= -1) | (jnp.abs(y - 0.87 * x) >= 3), _EAST.turned(41)),
    _task(_outward, lambda x, y: (x <= -1) | (jnp.abs(y + 0.87 * x) >= 3), _EAST.turned(-41)),
    _task(_outward, lambda x, y: (x >= 1) | (jnp.abs(y) >= 4), _EAST.turned(180)),
)
