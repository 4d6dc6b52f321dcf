"""Fine-tuning, which does nothing to keep earlier tasks."""

from costa_jax.companions.continual.methods.contract import Method


class Finetune(Method):
    pass
