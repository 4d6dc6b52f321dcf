from costa_jax.companions.envs import env_of as world_of
from costa_jax.companions.envs import named_env as make_world
from costa_jax.envs_mjx.registry import shared

__all__ = ["make_world", "shared", "world_of"]
