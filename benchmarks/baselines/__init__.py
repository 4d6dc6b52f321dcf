"""What costa-jax is timed against. None of it is used by the package."""
