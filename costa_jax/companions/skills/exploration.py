"""How far skills carry an agent that has learnt nothing."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.companions.skills.learner import scores_and_paths
from costa_jax.companions.skills.skill_env import SkillEnv
from costa_jax.envs_mjx.episodes import Scores, at_random, play


@functools.partial(jax.jit, static_argnums=3)
def wander(env: SkillEnv, task: int, key: Array, count: int) -> tuple[Scores, Array]:
    """Episodes in which each choice is uniformly random, and their paths."""
    return scores_and_paths(play(env, at_random(env.spec), task, key, count))


@jax.jit
def loop_each(env: SkillEnv, task: int, key: Array) -> Array:
    """The paths on which each skill is repeated, all from one start."""

    def loop(skill: Array) -> Array:
        return scores_and_paths(play(env, lambda obs, _: skill[None], task, key, 1))[1][0]

    return jax.lax.map(loop, jnp.arange(env.spec.action_size))


def trails(paths: Array | np.ndarray) -> list[np.ndarray]:
    """Each episode's positions [step, 2]."""
    return [path[np.isfinite(path[..., 0])] for path in np.asarray(paths)]


def coverage(paths: Array) -> dict[str, float]:
    """Means of the unit squares entered, and of the greatest distance from the start."""
    each = trails(paths)
    cells = [len(np.unique(np.floor(trail), axis=0)) for trail in each]
    distances = [np.linalg.norm(trail - trail[0], axis=1).max() for trail in each]
    return {"cells_visited": float(np.mean(cells)), "distance": float(np.mean(distances))}
