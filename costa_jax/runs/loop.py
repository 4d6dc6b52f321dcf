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
from costa_jax.trees import PyTree


class Chunk(NamedTuple):
    """Each run's state and metrics after a chunk of steps."""

    step: int
    states: Mapping[Any, PyTree]  # By folder; named tuples of arrays.
    rows: Mapping[Any, dict[str, float]]  # By folder; the metrics.
    note: str


class Recording(NamedTuple):
    """How the loop records its runs."""

    config: RecordConfig
    title: str = "train"
    keep_every: int = 0  # Checkpoints at multiples of this are all made and kept.
    stall_seconds: float = LoopConfig.stall_seconds
    # Called when a run diverges, while the others go on. Without it, all stop.
    on_divergence: Callable[[Folder, DivergenceError], None] | None = None


def train_to_end(
    advance: Callable[[], Chunk],
    folders: Collection[Folder],
    step: int,
    total: int,
    recording: Recording,
) -> Chunk:
    """Advance runs from `step` until they reach `total`, and keep each one's folder up to date."""
    config = recording.config
    keep_every = recording.keep_every
    saved_at = -math.inf
    savers = {}
    dashboards = {}
    with ExitStack() as stack:
        request = stack.enter_context(deferred_stop())
        for folder in folders if hosts.is_leader() else ():
            folder.rewind_metrics(step)
            writer = checkpoints.checkpoint_writer(folder.checkpoints, keep_every)
            savers[folder] = stack.enter_context(writer)
            dashboards[folder] = stack.enter_context(open_dashboards(config, folder))
        update = stack.enter_context(progress_bar(recording.title, total, max(step, 0)))
        while step < total and folders:
            with hosts.together(f"the steps after {step}", recording.stall_seconds):
                chunk = advance()
                stopping = hosts.anywhere(bool(request))
            folders = [x for x in folders if _goes_on(x, chunk, step, recording)]

            step = chunk.step
            due = stopping or time.monotonic() - saved_at >= config.checkpoint_seconds
            for folder in folders if hosts.is_leader() else ():
                folder.append_metrics({"step": step, **chunk.rows[folder]})
                dashboards[folder](step, chunk.rows[folder])
                if due or step >= total or (keep_every and step % keep_every == 0):
                    savers[folder](step, hosts.copy_here(chunk.states[folder]))
                    saved_at = time.monotonic()
            update(min(step, total), chunk.note)
            if stopping:
                request.stop()
    return chunk


def _goes_on(folder: Folder, chunk: Chunk, previous: int, recording: Recording) -> bool:
    for path, leaf in jax.tree.leaves_with_path((chunk.rows[folder], chunk.states[folder])):
        if np.asarray(leaf).dtype.kind == "f" and not np.isfinite(leaf).all():
            name = jax.tree_util.keystr(path[1:3], simple=True, separator="/")
            error = DivergenceError(
                f"{folder.path} diverged in steps {previous + 1} to {chunk.step}: "
                f"{name} is not finite; earlier checkpoints are kept"
            )
            if recording.on_divergence is None:
                raise error
            recording.on_divergence(folder, error)
            return False
    return True
