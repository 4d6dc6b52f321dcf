from costa_jax.companions.film import film

__all__ = ["film"]
