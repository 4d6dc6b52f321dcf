"""A constraint for cheetah-vel-safe, to give as `--constraint`: at most 1.6 m/s."""

from jax import Array

TORSO_X = 17
STEP_SECONDS = 0.05


def constraint(obs: Array, action: Array, next_obs: Array) -> Array:
    return (next_obs[TORSO_X] - obs[TORSO_X]) / STEP_SECONDS > 1.6
