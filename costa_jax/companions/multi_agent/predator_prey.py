from costa_jax.envs_mjx.teams.predator_prey import PredatorPrey

__all__ = ["PredatorPrey"]
