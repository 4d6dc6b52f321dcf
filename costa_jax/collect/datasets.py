"""Collecting the datasets that a job lacks, with a record of how each was made."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from costa_jax.collect.loop import FEW_TASKS, Collection
from costa_jax.collect.progress_file import ProgressFile
from costa_jax.config.schema import Config
from costa_jax.datasets.choices import described, one_hot
from costa_jax.datasets.diagnosis import is_useless
from costa_jax.datasets.storage import Log, write_log
from costa_jax.files import PathLike, local_path, locked
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.runs.memory import check_collection_fits
from costa_jax.simulators.logs import dataset_of, read_logs, stored_as
from costa_jax.simulators.migration import marks
from costa_jax.simulators.registry import JobEnv, make_job_env, tasks_of
from costa_jax.simulators.tasks import TaskSet
from costa_jax.simulators.user import UserEnv
from costa_jax.version import VERSION

_USELESS = (
    "its collector's safe episodes return hardly more than its first ones did, so they teach "
    "nothing; delete it, and collect with a higher collect.cost_target or more collect.steps"
)


@jax_defaults()
def collect_datasets(
    config: Config, data: PathLike = "data", *, tasks: Sequence[int] | None = None
) -> dict[int, Path]:
    """Collect a dataset for each task with an on-policy safe learner. It resumes.

    A dataset that exists is checked and kept. A task's data does not depend on which others were
    asked for, or on an interruption.

    Args:
        config: The job's settings, from `make_config`.
        data: The folder of the datasets.
        tasks: The tasks' numbers. By default, all training tasks.

    Returns:
        Each task's file, by the task's number.
    """
    env = make_job_env(config.env, config.backend)
    task_set = tasks_of(config)
    root = local_path(data)
    wanted = task_set.trained if tasks is None else list(map(task_set.check, tasks))
    paths = {task: dataset_of(root, task_set, task) for task in wanted}
    _check_kept(task_set, {task: path for task, path in paths.items() if path.exists()})
    for half in (task_set.training_tasks, task_set.held_out_tasks):
        if _missing(half, paths):
            check_collection_fits(config, len(half) * env.spec.horizon, env.spec.obs_size)
            shared = config.collect.shared and half == task_set.training_tasks
            groups = np.reshape(half, (1, -1) if shared else (-1, 1))
            _write_batch(config, env, task_set, groups, root, paths)
    return paths


def _check_kept(tasks: TaskSet, paths: dict[int, Path]) -> None:
    kept = []
    for task, path in paths.items():
        (log,) = read_logs([path], tasks.family.name, [tasks.parameters(task)])
        kept.append(f"{path}, which is from {log.algo}" if log.algo else str(path))
    if len(kept) > FEW_TASKS:
        notify(f"Keeping {kept[0]}, and {len(kept) - 1} more; set --data to collect anew.")
        return
    for each in kept:
        notify(f"Keeping {each}; delete it or set --data to collect anew.")


def _missing(tasks: Iterable[int], paths: dict[int, Path]) -> list[int]:
    return [task for task in tasks if task in paths and not paths[task].exists()]


def _provenance(config: Config, env: JobEnv) -> dict[str, Any]:
    provenance = {
        "env": config.env,
        "preset": config.preset,
        "seed": config.seed,
        "backend": env.backend,
        "collect": dataclasses.asdict(config.collect),
        "versions": {"costa-jax": VERSION, "mujoco": mujoco.__version__},
    }
    if names := env.spec.limit.names:
        provenance["cost_names"] = names
    if isinstance(env, UserEnv):
        provenance["action_range"] = env.family.action_range.tolist()
        if choices := env.family.action_choices:
            provenance |= described(choices)
        if window := env.spec.limit.window:
            provenance["cost_window"] = window
    else:
        provenance |= marks(env.family)
    return provenance


def _write_batch(
    config: Config,
    env: JobEnv,
    tasks: TaskSet,
    groups: np.ndarray,
    data: Path,
    paths: dict[int, Path],
) -> None:
    """Run a collector on each group [collector, task], and write the `paths` that are missing."""
    folder, first_number = stored_as(data, tasks, groups[0, 0])
    numbers = groups - groups[0, 0] + first_number
    waiting = functools.partial(notify, f"Waiting for another process that collects into {folder}.")
    provenance = _provenance(config, env)

    def record(task: int) -> dict[str, Any]:
        drawn_by = {"task_seed": config.task_seed} if tasks.parameters(task) else {}
        return drawn_by | tasks.identify(task)

    with ExitStack() as locks:
        # A draw has one lock, since a process may not open a file for each of a thousand tasks.
        drawn = folder != data
        if drawn:
            locks.enter_context(locked(folder / ".lock", waiting))
        files = {}
        for row, group in enumerate(groups.tolist()):
            name = f".{config.env}_{numbers[row, 0]}"
            if _missing(group, paths) and not drawn:
                locks.enter_context(locked(folder / f"{name}.lock", waiting))
            if _missing(group, paths):  # Unless the process that held the lock has written them.
                settings = provenance | record(group[0])
                if isinstance(env, UserEnv):
                    settings["keywords"] = [env.family.keywords[task] for task in group]
                files[row] = ProgressFile(folder / f"{name}.collecting", settings)
        if files:
            steps = Collection(config, env, tasks, groups, numbers[:, 0], files).finish()
            for task in _missing(steps, paths):
                own = {"task": stored_as(data, tasks, task)[1], **record(task)}
                if config.preset != "smoke" and is_useless(steps[task], env.spec.limit):
                    own["warnings"] = [_USELESS]
                    notify(f"Warning: {paths[task]}: {_USELESS}.")
                if env.family.action_choices:
                    steps[task] = steps[task]._replace(action=one_hot(steps[task].action))
                write_log(paths[task], Log(steps[task], provenance | own))
            for file in files.values():
                file.path.unlink(missing_ok=True)
