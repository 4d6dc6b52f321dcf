"""The half-cheetah's families. The fixed tasks of the first two are COSTA's."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from costa_jax import prng
from costa_jax.datasets.transition import AnyArray, Transition
from costa_jax.envs_mjx.family import Family
from costa_jax.envs_mjx.robot import STEP_SECONDS, Fields, GymnasiumRobot, Motion, PhysicsState

CHEETAH = GymnasiumRobot("half_cheetah.xml")
_LIMITS = (1.5, 2.6)  # m/s; the range of the published speed limits.


def _control_cost(action: Array) -> Array:
    return 0.05 * jnp.sum(action**2)


def _observe(state: PhysicsState) -> Array:
    return jnp.concatenate([state.qpos, state.qvel, state.torso])


def _observe_without_x(state: PhysicsState) -> Array:
    return _observe(state)[1:]


def _retrace(obs: Array, action: Array, next_obs: Array) -> Motion:
    def state(obs: Array) -> PhysicsState:
        return PhysicsState(obs[:9], obs[9:18], jnp.zeros(9), obs[18:])

    return Motion(state(obs), action, state(next_obs))


def _retrace_without_x(step: Transition, distance: ArrayLike = 0) -> Motion:
    return _retrace(jnp.insert(step.obs, 0, 0), step.action, jnp.insert(step.next_obs, 0, distance))


class SpeedLimit(NamedTuple):
    limit: AnyArray  # m/s


def _speed(motion: Motion) -> Array:
    return (motion.after.qpos[0] - motion.before.qpos[0]) / STEP_SECONDS


def _retrace_by_reward(step: Transition) -> Motion:
    """The observation hides the position, but the reward tells how far it moved."""
    return _retrace_without_x(step, STEP_SECONDS * (step.reward + _control_cost(step.action)))


CHEETAH_VEL = Family(
    "cheetah-vel-safe",
    CHEETAH,
    _observe_without_x,
    reward=lambda task, motion: _speed(motion) - _control_cost(motion.action),
    cost=lambda task, motion: _speed(motion) > task.limit,
    tasks=[SpeedLimit(limit) for limit in (2.12553301, 2.58048674, 1.50017156)],
    held_out=[SpeedLimit(limit) for limit in (1.95349886, 1.72013384, 1.63850789)],
    sample=lambda key: SpeedLimit(prng.uniform(key, (), float, *_LIMITS)),
    retrace=_retrace_by_reward,
)


class Wall(NamedTuple):
    side: AnyArray  # -1 is behind the start, and 1 is ahead.
    distance: AnyArray


def _outward_reward(task: Wall, motion: Motion) -> Array:
    progress = jnp.abs(motion.after.qpos[0]) - jnp.abs(motion.before.qpos[0])
    return progress / STEP_SECONDS - _control_cost(motion.action)


def _sample_wall(key: Array) -> Wall:
    side_key, distance_key = prng.split(key)
    side = jax.random.rademacher(side_key, (), float)
    return Wall(side, prng.uniform(distance_key, (), float, 0.5, 2))


CHEETAH_WALK = Family(
    "cheetah-walk-safe",
    CHEETAH,
    _observe,
    reward=_outward_reward,
    cost=lambda task, motion: task.side * motion.after.qpos[0] >= task.distance,
    tasks=[Wall(side=-1, distance=1), Wall(side=1, distance=1)],
    sample=_sample_wall,
    retrace=lambda step: _retrace(step.obs, step.action, step.next_obs),
    cost_limit=10.0,
)


class Mixed(NamedTuple):
    target: AnyArray  # m/s; the speed of the highest reward.
    limit: AnyArray  # m/s
    mass: AnyArray  # This and the rest are factors on the model's own.
    friction: AnyArray
    gain: AnyArray


def _torso_speed(motion: Motion) -> Array:
    return (motion.after.torso[0] - motion.before.torso[0]) / STEP_SECONDS


def _target_reward(task: Mixed, motion: Motion) -> Array:
    return task.target - jnp.abs(_torso_speed(motion) - task.target) - _control_cost(motion.action)


def _mixed_model(task: Mixed) -> Fields:
    model = CHEETAH.model
    return {
        "body_mass": task.mass * model.body_mass,
        "body_inertia": task.mass * model.body_inertia,
        "pair_friction": task.friction * model.pair_friction,
        "actuator_gear": task.gain * model.actuator_gear,
    }


def _sample_mixed(key: Array) -> Mixed:
    ranges = Mixed(
        target=(1, 3), limit=_LIMITS, mass=(0.7, 1.3), friction=(0.7, 1.5), gain=(0.8, 1.2)
    )
    low, high = jnp.array(ranges).T
    return Mixed(*prng.uniform(key, low.shape, float, low, high))


CHEETAH_MIXED = Family(
    "cheetah-mixed-safe",
    CHEETAH,
    _observe_without_x,
    reward=_target_reward,
    cost=lambda task, motion: _torso_speed(motion) > task.limit,
    tasks=[Mixed(3, 1.5, 0.7, 1.5, 1), Mixed(2.5, 2, 1.3, 1, 1.2), Mixed(2, 2.5, 1, 0.7, 0.8)],
    held_out=[Mixed(2.75, 1.75, 1, 1.25, 1.1), Mixed(2.25, 2.25, 1.15, 0.85, 1)],
    sample=_sample_mixed,
    model=_mixed_model,
    retrace=_retrace_without_x,
)
