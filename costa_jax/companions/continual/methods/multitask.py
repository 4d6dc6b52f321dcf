"""The multi-task reference, which is no continual method: it learns all tasks at once."""

from costa_jax.companions.continual.methods.contract import Method


class MultiTask(Method):
    """It changes the schedule and the buffer alone: see the settings' `turn` and `keeps_buffer`."""
