"""A trained policy and encoder, as files that run without this package."""
