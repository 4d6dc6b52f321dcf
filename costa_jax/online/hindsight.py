"""Hindsight experience replay (Andrychowicz et al., 2017), with its "future" strategy."""

import jax.numpy as jnp
from jax import Array

from costa_jax import prng
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.env import Goals
from costa_jax.envs_mjx.rollout import Episodes


def relabel(episodes: Episodes, goals: Goals, key: Array) -> Transition:
    """Each step [row, time], as if its goal had been one that the episode reached then or later.

    A decision of several steps is paid for each as it is for the last.
    """
    steps = episodes.steps
    rows, horizon = episodes.valid.shape
    lengths = episodes.valid.sum(axis=1, keepdims=True)
    later = prng.randint(key, (rows, horizon), jnp.arange(horizon), lengths)
    reached = steps.next_obs[..., slice(*goals.achieved)]
    goal = jnp.take_along_axis(reached, later[..., None], axis=1)
    return steps._replace(
        obs=steps.obs.at[..., slice(*goals.desired)].set(goal),
        next_obs=steps.next_obs.at[..., slice(*goals.desired)].set(goal),
        reward=goals.reward(reached, goal) * episodes.extras.steps,
    )
