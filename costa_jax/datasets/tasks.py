from costa_jax.envs_mjx.logs import read_logs, training_files

__all__ = ["read_logs", "training_files"]
