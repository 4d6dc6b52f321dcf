from costa_jax.envs_mjx.gym import GymEnv as GymWorld

__all__ = ["GymWorld"]
