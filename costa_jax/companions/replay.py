"""It has moved to `online.replay`."""

from costa_jax.online.replay import Buffer

__all__ = ["Buffer"]
