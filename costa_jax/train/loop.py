"""The loop around `train_chunk`: files, the clock and progress."""

import math
import time
from collections.abc import Mapping
from contextlib import ExitStack

import jax
import numpy as np

from costa_jax.datasets.device import Dataset
from costa_jax.errors import DivergenceError
from costa_jax.optimize import Metrics
from costa_jax.progress import progress_bar
from costa_jax.signals import deferred_stop
from costa_jax.train import checkpoints, hosts
from costa_jax.train.dashboards import open_dashboards
from costa_jax.train.run_folder import RunFolder
from costa_jax.train.seeds import fetch_seeds, place_seeds
from costa_jax.train.trainer import Trainer, TrainState

States = Mapping[RunFolder, TrainState]


def train_to_end(trainer: Trainer, states: States, dataset: Dataset) -> States:
    """Train states that are at the same step together, and keep each one's folder up to date."""
    schedule, config = trainer.schedule, trainer.config.loop
    step = int(next(iter(states.values())).step)
    if step == schedule.total_steps:
        return states
    placed, dataset = place_seeds(list(states.values()), dataset)
    saved_at = -math.inf
    with ExitStack() as stack:
        request, savers, dashboards = stack.enter_context(deferred_stop()), {}, {}
        for folder in states if hosts.is_leader() else ():
            folder.rewind_metrics(step)
            savers[folder] = stack.enter_context(checkpoints.checkpoint_writer(folder.checkpoints))
            dashboards[folder] = stack.enter_context(open_dashboards(trainer.config, folder))
        update = stack.enter_context(progress_bar("train", schedule.total_steps, step))
        while step < schedule.total_steps:
            with hosts.together(f"the steps after {step}", config.stall_seconds):
                placed, metrics = trainer.train_chunk(placed, dataset)
                seeds, metrics_by_seed = fetch_seeds(placed, metrics)
                stopping = hosts.anywhere(bool(request))
            previous, step = step, int(seeds[0].step)
            stages = schedule.stages_between(previous, step)
            states = dict(zip(states, seeds, strict=True))
            rows = {
                x: _row(metrics, stages) for x, metrics in zip(states, metrics_by_seed, strict=True)
            }
            for folder, state in states.items():
                _check_finite(folder, state, rows[folder], previous)

            due = stopping or time.monotonic() - saved_at >= config.checkpoint_seconds
            for folder, save in savers.items():
                folder.append_metrics({"step": step, **rows[folder]})
                dashboards[folder](step, rows[folder])
                if due or step == schedule.total_steps:
                    save(step, states[folder])
                    saved_at = time.monotonic()
            update(step, ", ".join(stages).replace("_", " "))
            if stopping:
                request.stop()
    return states


def _row(metrics: dict[str, Metrics], stages: list[str]) -> dict[str, float]:
    return {f"{stage}/{name}": float(x) for stage in stages for name, x in metrics[stage].items()}


def _check_finite(
    folder: RunFolder, state: TrainState, row: dict[str, float], previous: int
) -> None:
    for name, part in (row | state._asdict()).items():
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(part)):
            raise DivergenceError(
                f"{folder.path} diverged in steps {previous + 1} to {state.step}: "
                f"{name} is not finite; earlier checkpoints are kept"
            )
