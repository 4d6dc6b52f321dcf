"""The loop around `train_chunk`: files, the clock and progress."""

import math
import os
import time
from pathlib import Path

import jax
import jax.numpy as jnp

from costa_jax.config.schema import Config
from costa_jax.datasets.device import Dataset, fingerprint, stack_tasks
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.storage import Log, read_log, training_files
from costa_jax.envs_mjx.registry import get_spec
from costa_jax.errors import DivergenceError, InputError
from costa_jax.files import local_path
from costa_jax.progress import notify, progress_bar
from costa_jax.train import checkpoints
from costa_jax.train.problem import Problem
from costa_jax.train.restored import Run, load_run, restore_state
from costa_jax.train.run_folder import Manifest, RunFolder, default_run_path
from costa_jax.train.trainer import Trainer, TrainState


def train_offline(
    config: Config,
    data: str | os.PathLike[str] = "data",
    out: str | os.PathLike[str] | None = None,
) -> Run:
    """Train on the datasets under `data`, or resume the run in `out`.

    On a CPU, a run that was killed and resumed ends with the same parameters as an unbroken one.
    """
    files = training_files(local_path(data), get_spec(config.env))
    folder = RunFolder(local_path(out or default_run_path(config)))
    stored = folder.check_usable(config, files)
    if stored is not None and not needs_data(folder, stored, files):
        return load_run(folder.path)

    manifest, dataset = _load_data(config, files, folder, stored)
    if stored is None:
        folder.create(manifest)
    trainer = Trainer(config, manifest.problem, manifest.rows)
    state = restore_state(folder, trainer)
    if state is None:
        state = trainer.init(dataset)
    else:
        notify(f"Restored {folder.path} at step {state.step} of {trainer.schedule.total_steps}.")
    if state.step < trainer.schedule.total_steps:
        state = _train(trainer, state, dataset, folder)
    return Run(folder.path, trainer, state, manifest.datasets)


def needs_data(folder: RunFolder, stored: Manifest, files: list[Path]) -> bool:
    """A finished run does without its datasets, but is still checked against any that exist."""
    total_steps = Trainer(stored.config, stored.problem, stored.rows).schedule.total_steps
    finished = checkpoints.latest_step(folder.checkpoints) == total_steps
    return not finished or all(path.exists() for path in files)


def _load_data(
    config: Config, files: list[Path], folder: RunFolder, stored: Manifest | None
) -> tuple[Manifest, Dataset]:
    spec = get_spec(config.env)
    logs = {path: read_log(path, spec) for path in files}
    steps = [log.steps for log in logs.values()]
    summaries = [EpisodeTable.of(task).summary(spec.cost_limit) for task in steps]
    rows = max(len(task.reward) for task in steps)
    manifest = Manifest(config, Problem.of(spec), fingerprint(steps), summaries, rows)
    if stored is not None and stored.data_fingerprint != manifest.data_fingerprint:
        raise InputError(
            f"the data in {files[0].parent.parent} is not what the run in {folder.path} "
            "started on; set --data to that, or choose another --out"
        )
    for path, log in logs.items():
        _warn_of_poor_data(config, path, log, spec.cost_limit, folder)
    return manifest, stack_tasks(steps, spec.cost_limit)


def _warn_of_poor_data(
    config: Config, path: Path, log: Log, cost_limit: float, folder: RunFolder
) -> None:
    if log.provenance.get("preset") == "smoke" and config.preset != "smoke":
        notify(
            f"Warning: {path} is from the smoke preset and teaches nothing; "
            f"delete it and {folder.path} to start again with real data."
        )
    table = EpisodeTable.of(log.steps)
    dearest = table.costs[table.imitable(cost_limit)].max()
    if dearest > cost_limit and config.learner == "in-sample":
        notify(
            f"Warning: {path} has few or no episodes within the cost limit of {cost_limit:g}; "
            f"imitating its cheapest, which cost up to {dearest:g}."
        )


def _train(trainer: Trainer, state: TrainState, dataset: Dataset, folder: RunFolder) -> TrainState:
    step, schedule = int(state.step), trainer.schedule
    folder.rewind_metrics(step)
    saved_at = -math.inf
    with (
        checkpoints.checkpoint_writer(folder.checkpoints) as save,
        progress_bar("train", schedule.total_steps, step) as update,
    ):
        while step < schedule.total_steps:
            state, metrics = trainer.train_chunk(state, dataset)
            previous, step = step, int(state.step)
            stages = schedule.stages_between(previous, step)
            row = {
                f"{stage}/{name}": float(value)
                for stage in stages
                for name, value in metrics[stage].items()
            }
            _check_finite(state, row, previous, step)
            folder.append_metrics({"step": step, **row})
            due = time.monotonic() - saved_at >= trainer.config.loop.checkpoint_seconds
            if due or step == schedule.total_steps:
                save(step, state)
                saved_at = time.monotonic()
            update(step, ", ".join(stages).replace("_", " "))
    return state


def _check_finite(state: TrainState, row: dict[str, float], previous: int, step: int) -> None:
    broken = [name for name, value in row.items() if not math.isfinite(value)]
    broken += [name for name, finite in _finite_parts(state).items() if not finite]
    if broken:
        raise DivergenceError(
            f"training diverged in steps {previous + 1} to {step}: {broken[0]} is not finite; "
            "earlier checkpoints are kept"
        )


@jax.jit
def _finite_parts(state: TrainState) -> dict[str, jax.Array]:
    return {
        name: jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(part)]).all()
        for name, part in state._asdict().items()
    }
