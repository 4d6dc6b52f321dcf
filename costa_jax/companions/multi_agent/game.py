from costa_jax.envs_mjx.teams.view import TeamEnv as Game
from costa_jax.envs_mjx.teams.view import TeamSpec as GameSpec
from costa_jax.envs_mjx.teams.view import View

__all__ = ["Game", "GameSpec", "View"]
