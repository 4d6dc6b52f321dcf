from costa_jax.envs_mjx.host import from_unit_range

__all__ = ["from_unit_range"]
