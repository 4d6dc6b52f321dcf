from costa_jax.envs_mjx.env import Outcome
from costa_jax.envs_mjx.physics import Physics, make_physics, resolve_backend
from costa_jax.envs_mjx.registry import make_robot_env as make_environment
from costa_jax.envs_mjx.robot_env import RobotEnv as Environment

__all__ = [
    "Environment",
    "Outcome",
    "Physics",
    "make_environment",
    "make_physics",
    "resolve_backend",
]
