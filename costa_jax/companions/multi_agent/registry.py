from costa_jax.companions.multi_agent.envs import team_env as make_game

__all__ = ["make_game"]
