"""The loop around any compiled training: files, the clock and progress."""

import math
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import jax
import numpy as np

from costa_jax.config.schema import LoopConfig, RecordConfig
from costa_jax.errors import DivergenceError
from costa_jax.progress import progress_bar
from costa_jax.runs import checkpoints, hosts
from costa_jax.runs.dashboards import open_dashboards
from costa_jax.runs.folder import Folder
from costa_jax.signals import deferred_stop


class Chunk(NamedTuple):
    """Where some more steps have left each run."""

    step: int
    states: Mapping[Any, Any]  # By folder; named tuples of arrays.
    rows: Mapping[Any, dict[str, float]]  # By folder; the metrics.
    note: str


def train_to_end(
    advance: Callable[[], Chunk],
    folders: Collection[Folder],
    step: int,
    total: int,
    config: RecordConfig,
    *,
    title: str = "train",
    keep_every: int = 0,
    stall_seconds: float = LoopConfig.stall_seconds,
) -> Chunk:
    """Advance runs from `step` until they reach `total`, and keep each one's folder up to date."""
    saved_at = -math.inf
    with ExitStack() as stack:
        request, savers, dashboards = stack.enter_context(deferred_stop()), {}, {}
        for folder in folders if hosts.is_leader() else ():
            folder.rewind_metrics(step)
            writer = checkpoints.checkpoint_writer(folder.checkpoints, keep_every)
            savers[folder] = stack.enter_context(writer)
            dashboards[folder] = stack.enter_context(open_dashboards(config, folder))
        update = stack.enter_context(progress_bar(title, total, max(step, 0)))
        while step < total:
            with hosts.together(f"the steps after {step}", stall_seconds):
                chunk = advance()
                stopping = hosts.anywhere(bool(request))
            for folder in folders:
                _check_finite(folder, chunk, step)

            step = chunk.step
            due = stopping or time.monotonic() - saved_at >= config.checkpoint_seconds
            for folder, save in savers.items():
                folder.append_metrics({"step": step, **chunk.rows[folder]})
                dashboards[folder](step, chunk.rows[folder])
                if due or step >= total or (keep_every and step % keep_every == 0):
                    save(step, hosts.copy_here(chunk.states[folder]))
                    saved_at = time.monotonic()
            update(min(step, total), chunk.note)
            if stopping:
                request.stop()
    return chunk


def _check_finite(folder: Folder, chunk: Chunk, previous: int) -> None:
    for name, part in (chunk.rows[folder] | chunk.states[folder]._asdict()).items():
        inexact = (x for x in map(np.asarray, jax.tree.leaves(part)) if x.dtype.kind == "f")
        if not all(np.isfinite(leaf).all() for leaf in inexact):
            raise DivergenceError(
                f"{folder.path} diverged in steps {previous + 1} to {chunk.step}: "
                f"{name} is not finite; earlier checkpoints are kept"
            )
