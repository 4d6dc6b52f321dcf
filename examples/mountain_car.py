"""gymnax's mountain car, with its three choices of push. Each task has its own speed limit."""

from typing import Any

import jax.numpy as jnp
from gymnax.environments import MountainCar

import costa_jax


class Swinging(MountainCar):
    """It is paid for its speed, and has no goal at which to stop."""

    def step_env(self, key: Any, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
        obs, state, _, _, info = super().step_env(key, state, action, params)
        return obs, state, 50 * jnp.abs(state.velocity), False, info


MOUNTAIN_CAR = costa_jax.JaxSpec(
    "mountain-car",
    Swinging(),
    tasks=[{"speed": 0.02}, {"speed": 0.03}, {"speed": 0.04}],
    cost=lambda task, state, action, after: jnp.abs(after.velocity) > task["speed"],
    held_out=[{"speed": 0.015}, {"speed": 0.025}, {"speed": 0.035}],
    cost_limit=10,
)
