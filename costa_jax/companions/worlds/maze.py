from costa_jax.envs_mjx.maze import MEDIUM_MAZE, U_MAZE, Maze
from costa_jax.envs_mjx.maze import MazeEnv as MazeWorld

__all__ = ["MEDIUM_MAZE", "U_MAZE", "Maze", "MazeWorld"]
