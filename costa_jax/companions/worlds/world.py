from costa_jax.envs_mjx.env import Env as World
from costa_jax.envs_mjx.env import Marks
from costa_jax.envs_mjx.env import Spec as WorldSpec
from costa_jax.envs_mjx.episodes import Scores, at_random, blank_obs, blank_step, play

__all__ = ["Marks", "Scores", "World", "WorldSpec", "at_random", "blank_obs", "blank_step", "play"]
