"""Gymnasium in and out, and every job's environment by name, with its tasks and logs."""

import os
import sys

_forked_with_jax = False


def register_with_gymnasium(name: str) -> None:
    import gymnasium

    entry_point = "costa_jax.simulators.gymnasium_env:SafeEnv"
    gymnasium.register(f"costa_jax/{name}-v0", entry_point, kwargs={"name": name})


def jax_would_hang() -> bool:
    """Whether this process is a fork of one that had JAX, whose threads no fork inherits."""
    return _forked_with_jax


def _note_fork() -> None:
    global _forked_with_jax
    _forked_with_jax = "jax" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
