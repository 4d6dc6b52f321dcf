from costa_jax.envs_mjx.maze_driver import drive

__all__ = ["drive"]
