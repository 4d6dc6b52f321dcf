"""Perfect memory: fine-tuning on a reservoir that is never reset, and by default holds it all."""

from costa_jax.companions.continual.methods.contract import Method


class PerfectMemory(Method):
    """It changes the buffer alone, which the settings `keeps_buffer` and `reservoir` describe."""
