"""Which of JAX's platforms a process opens. It must be settled before JAX looks for devices."""

import multiprocessing
import os
import sys

from costa_jax.errors import InputError

_required: str | None = None


def choose_platforms() -> None:
    """Host callbacks need the CPU beside any accelerator, and a worker must leave that alone."""
    global _required
    jax = sys.modules.get("jax")
    named = jax.config.jax_platforms if jax else os.environ.get("JAX_PLATFORMS")
    # A spawned worker of Gymnasium has this name before it runs its parent's script again.
    if multiprocessing.current_process().name.startswith("Worker<"):
        chosen = "cpu"
    elif named and "cpu" not in named.split(","):
        _required = named
        chosen = f"{named},cpu"
    else:
        return
    if jax:
        jax.config.update("jax_platforms", chosen)
    else:
        os.environ["JAX_PLATFORMS"] = chosen


def check_platform() -> None:
    """JAX skips `cuda` if it sees no GPU, and a job would then run on the CPU that we added."""
    import jax.extend.backend

    if _required and list(jax.extend.backend.backends()) == ["cpu"]:
        raise InputError(f"JAX_PLATFORMS is {_required}, but JAX finds no such device")
