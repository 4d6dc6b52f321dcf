"""Offline training: one file per loss and its update, joined into one compiled step."""

from costa_jax.train import hyper  # noqa: F401  It makes pytrees of the settings.
