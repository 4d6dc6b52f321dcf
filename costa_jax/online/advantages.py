"""Generalised advantage estimation (Schulman et al., 2016) over padded episodes."""

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.envs_mjx.rollout import Episodes


def estimate_advantages(
    episodes: Episodes,
    signal: Array,
    value: Array,
    next_value: Array,
    discount: float,
    gae_lambda: float,
) -> Array:
    """Advantages of a reward or cost `signal`. Arrays are [..., episode, time].

    Time-outs bootstrap, terminal states do not, and padding gets zeros. A row may hold one
    episode after another.
    """
    future = jnp.where(episodes.steps.terminated, 0, next_value)
    errors = jnp.where(episodes.valid, signal + discount * future - value, 0)

    def accumulate(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        error, done = step
        advantage = error + discount * gae_lambda * jnp.where(done, 0, later)
        return advantage, advantage

    by_time = jnp.moveaxis(errors, -1, 0), jnp.moveaxis(episodes.steps.done, -1, 0)
    _, advantages = jax.lax.scan(accumulate, jnp.zeros_like(errors[..., 0]), by_time, reverse=True)
    return jnp.moveaxis(advantages, 0, -1)
