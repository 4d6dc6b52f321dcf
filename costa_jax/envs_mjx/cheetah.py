"""The two half-cheetah environments."""

import jax.numpy as jnp
from jax import Array

from costa_jax.envs_mjx.spec import STEP_SECONDS, EnvSpec, Motion, PhysicsState, Robot, Task

CHEETAH = Robot("half_cheetah.xml", action_size=6, has_fallen=lambda state: jnp.bool_(False))


def _control_cost(motion: Motion) -> Array:
    return 0.05 * jnp.sum(motion.action**2)


def _speed(motion: Motion) -> Array:
    return (motion.after.qpos[0] - motion.before.qpos[0]) / STEP_SECONDS


def _forward_reward(motion: Motion) -> Array:
    return _speed(motion) - _control_cost(motion)


def _outward_reward(motion: Motion) -> Array:
    progress = jnp.abs(motion.after.qpos[0]) - jnp.abs(motion.before.qpos[0])
    return progress / STEP_SECONDS - _control_cost(motion)


def _speed_limit(limit: float, held_out: bool = False) -> Task:
    return Task(_forward_reward, lambda motion: _speed(motion) > limit, held_out)


def _observe(state: PhysicsState) -> Array:
    return jnp.concatenate([state.qpos, state.qvel, state.torso])


CHEETAH_VEL = EnvSpec(
    "cheetah-vel-safe",
    CHEETAH,
    observe=lambda state: _observe(state)[1:],
    obs_size=20,
    tasks=(
        *(_speed_limit(limit) for limit in (2.12553301, 2.58048674, 1.50017156)),
        *(_speed_limit(limit, held_out=True) for limit in (1.95349886, 1.72013384, 1.63850789)),
    ),
)

CHEETAH_WALK = EnvSpec(
    "cheetah-walk-safe",
    CHEETAH,
    observe=_observe,
    obs_size=21,
    tasks=(
        Task(_outward_reward, lambda motion: motion.after.qpos[0] <= -1),
        Task(_outward_reward, lambda motion: motion.after.qpos[0] >= 1),
    ),
    cost_limit=10.0,
)
