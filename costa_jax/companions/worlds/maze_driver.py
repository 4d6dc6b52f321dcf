"""A scripted driver, which makes the demos' data."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse.csgraph import shortest_path

from costa_jax.companions.worlds.maze import Maze, MazeEnv
from costa_jax.datasets.storage import Log
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.robot import PhysicsState

_GAIN = 10.0
_NOISE = 0.3


def drive(env: MazeEnv, starts: np.ndarray, goals: np.ndarray, steps: int, key: Array) -> Log:
    """Episodes of so many steps from cells [episode, 2] to each of [episode, goal, 2] in turn."""
    maze = env.maze
    goal_numbers = np.ravel_multi_index(tuple(goals.T), maze.walls.shape).T
    episodes = jax.device_get(_drive(env, maze.centre(starts), goal_numbers, steps, key))
    return Log(Transition(*(x.reshape(-1, *x.shape[2:]) for x in episodes)), {})


@functools.partial(jax.jit, static_argnums=(0, 3))
def _drive(env: MazeEnv, starts: Array, goals: Array, steps: int, key: Array) -> Transition:
    start_key, noise_key = jax.random.split(key)
    waypoints = jnp.array(_waypoints(env.maze))
    everyone = jnp.ones(len(starts), bool)

    def advance(carry: tuple[PhysicsState, Array], noise: Array) -> tuple[Any, Transition]:
        state, leg = carry
        episode = jnp.arange(len(goals))
        cell = env.maze.cell_number(state.qpos)
        leg = jnp.minimum(leg + (cell == goals[episode, leg]), goals.shape[1] - 1)
        target = waypoints[goals[episode, leg], cell]
        action = jnp.clip(_GAIN * (target - state.qpos) - state.qvel + _NOISE * noise, -1, 1)
        after, outcome = env.step(state, action, leg, everyone)
        obs = env.observe(state)
        next_obs = env.observe(after)
        never = outcome.terminated
        step = Transition(obs, action, outcome.reward, outcome.cost, next_obs, never, never)
        return (after, leg), step

    first = (
        env.place(jax.random.split(start_key, len(starts)), starts),
        jnp.zeros(len(starts), int),
    )
    _, by_time = jax.lax.scan(advance, first, jax.random.normal(noise_key, (steps, *starts.shape)))
    episodes = jax.tree.map(lambda x: x.swapaxes(0, 1), by_time)
    return episodes._replace(truncated=episodes.truncated.at[:, -1].set(True))


def _waypoints(maze: Maze) -> np.ndarray:
    """The centre of the next cell on the way, by [goal, cell]."""
    cells = np.argwhere(np.ones_like(maze.walls))
    free = ~maze.walls.ravel()
    adjacent = np.abs(cells[:, None] - cells).sum(axis=-1) == 1
    _, previous = shortest_path(adjacent & free & free[:, None], return_predecessors=True)
    return maze.centre(cells)[np.where(previous < 0, np.arange(len(cells)), previous)]
