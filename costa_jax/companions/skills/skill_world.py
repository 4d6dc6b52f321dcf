"""It has moved to `skill_env`."""

from costa_jax.companions.skills.skill_env import SkillEnv as SkillWorld

__all__ = ["SkillWorld"]
