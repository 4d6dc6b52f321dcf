"""The two half-cheetah environments."""

import jax.numpy as jnp
from jax import Array

from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.robot import GymnasiumRobot, PhysicsState
from costa_jax.envs_mjx.spec import STEP_SECONDS, Motion, RetraceableSpec, Task

CHEETAH = GymnasiumRobot("half_cheetah.xml")


def _control_cost(action: Array) -> Array:
    return 0.05 * jnp.sum(action**2)


def _speed(motion: Motion) -> Array:
    return (motion.after.qpos[0] - motion.before.qpos[0]) / STEP_SECONDS


def _forward_reward(motion: Motion) -> Array:
    return _speed(motion) - _control_cost(motion.action)


def _outward_reward(motion: Motion) -> Array:
    progress = jnp.abs(motion.after.qpos[0]) - jnp.abs(motion.before.qpos[0])
    return progress / STEP_SECONDS - _control_cost(motion.action)


def _speed_limit(limit: float, held_out: bool = False) -> Task:
    return Task(_forward_reward, lambda motion: _speed(motion) > limit, held_out=held_out)


def _observe(state: PhysicsState) -> Array:
    return jnp.concatenate([state.qpos, state.qvel, state.torso])


def _retrace(obs: Array, action: Array, next_obs: Array) -> Motion:
    def state(obs: Array) -> PhysicsState:
        return PhysicsState(obs[:9], obs[9:18], jnp.zeros(9), obs[18:])

    return Motion(state(obs), action, state(next_obs))


def _retrace_without_x(step: Transition) -> Motion:
    """The observation hides the position, but the reward tells how far it moved."""
    distance = STEP_SECONDS * (step.reward + _control_cost(step.action))
    return _retrace(jnp.insert(step.obs, 0, 0), step.action, jnp.insert(step.next_obs, 0, distance))


CHEETAH_VEL = RetraceableSpec(
    "cheetah-vel-safe",
    CHEETAH,
    observe=lambda state: _observe(state)[1:],
    retrace=_retrace_without_x,
    tasks=(
        *(_speed_limit(limit) for limit in (2.12553301, 2.58048674, 1.50017156)),
        *(_speed_limit(limit, held_out=True) for limit in (1.95349886, 1.72013384, 1.63850789)),
    ),
)

CHEETAH_WALK = RetraceableSpec(
    "cheetah-walk-safe",
    CHEETAH,
    observe=_observe,
    retrace=lambda step: _retrace(step.obs, step.action, step.next_obs),
    tasks=(
        Task(_outward_reward, lambda motion: motion.after.qpos[0] <= -1),
        Task(_outward_reward, lambda motion: motion.after.qpos[0] >= 1),
    ),
    cost_limit=10.0,
)
