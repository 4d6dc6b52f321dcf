"""Refusing work that cannot fit in memory, before any of it is allocated.

Each estimate is a lower bound or the compiler's own count, so nothing that would fit is refused.
"""

import ctypes
import itertools
import math
import os
import platform
from collections.abc import Callable, Sequence
from typing import Any

import jax

from costa_jax.config.schema import Config
from costa_jax.errors import InputError
from costa_jax.trees import PyTree

_FLOAT_BYTES = 4
_COPIES = 4  # Of a parameter: itself, its gradient, and Adam's two moments.
_POLICY_NETS = 3  # An actor and two critics.


def check_fits(floats: float, work: str, sizes: str) -> None:
    _check(_FLOAT_BYTES * floats, memory_bytes(), work, sizes)


def if_it_fits(jitted: jax.stages.Wrapped, work: str, sizes: str) -> Callable[..., Any]:
    """The function, which refuses to run if its compiled program is too large for a device."""

    def checked(*arguments: Any, **keywords: Any) -> Any:
        compiled = jitted.lower(*arguments, **keywords).compile()  # The call below reuses it.
        _check(peak_bytes(compiled), device_bytes() or _host_bytes(), work, sizes)
        return jitted(*arguments, **keywords)

    return checked


def release_freed() -> None:
    """Return freed memory to the system. glibc keeps it, so the stages' peaks would add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def peak_bytes(compiled: jax.stages.Compiled) -> int:
    """What a program holds on each device while it runs, by the compiler's count."""
    sizes: Any = compiled.memory_analysis()
    held = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return held + sizes.temp_size_in_bytes


def _check(needed: float, room: int, work: str, sizes: str) -> None:
    if needed > room:
        raise InputError(
            f"{work} needs at least {needed / 2**30:,.0f} GiB of memory, and there are "
            f"{room / 2**30:,.0f}; lower {sizes}"
        )


def memory_bytes() -> int:
    """The hosts' total memory, or their accelerators' if that is more."""
    return max(_host_bytes() * jax.process_count(), device_bytes() * jax.device_count())


def _host_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def device_bytes() -> int:
    """One accelerator's memory, or 0 if there is none."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)


def floats_in(shapes: PyTree) -> float:
    """The size of a pytree of arrays or of their shapes."""
    sizes = (math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(shapes))
    return sum(sizes) / _FLOAT_BYTES


def check_training_fits(config: Config, tasks: int, seeds: int = 1) -> None:
    """Refuse a training that is too large. Not `jax.eval_shape`: the data is not yet collected."""
    context = config.context
    context_rows = tasks * context.contexts_per_task * context.transitions
    # By section: its networks, their widths, and the rows that each takes in an update.
    stages = {"policy": (_POLICY_NETS, config.policy.hidden, config.policy.batch_size)}
    if context.encoder != "none":
        stages["context"] = (1, (*context.hidden, context.size), context_rows)
    if config.method == "costa":
        model = config.cost_model
        stages["cost_model"] = (tasks * model.members, model.hidden, model.batch_size)
    if config.learner == "cpq":
        stages["cvae"] = (tasks, config.cvae.hidden, config.cvae.batch_size)
    if config.learner == "cpq" and not config.cpq.anchored:
        stages["cpq"] = (1, config.policy.hidden, config.policy.batch_size * config.cpq.proposals)
    for name, (nets, widths, rows) in stages.items():
        floats = nets * (seeds * _trained(widths) + rows * sum(widths))
        sizes = f"the sizes in its {name} settings{', or --seeds' * (seeds > 1)}"
        check_fits(floats, "this training", sizes)


def check_collection_fits(config: Config, rows: int, obs_size: int) -> None:
    """Refuse a collection that is too large. `rows` is the horizon times the tasks."""
    collect = config.collect
    floats = collect.episodes_per_iteration * rows * 2 * obs_size + _trained(collect.hidden)
    check_fits(floats, "this collection", "collect.episodes_per_iteration or collect.hidden")


def _trained(widths: Sequence[int]) -> int:
    return _COPIES * sum(left * right for left, right in itertools.pairwise(widths))
