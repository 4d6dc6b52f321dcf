"""It has moved to `online.advantages`."""

from costa_jax.online.advantages import estimate_advantages

__all__ = ["estimate_advantages"]
