"""Datasets from elsewhere, put where training finds them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from costa_jax.config.loading import check_environment_name
from costa_jax.config.schema import MOST_TASKS
from costa_jax.datasets.action_range import Bounds, scale_actions
from costa_jax.datasets.description import CostLimit, check_limit, given_limit
from costa_jax.datasets.diagnosis import diagnose
from costa_jax.datasets.exchange import Costs, Paths, Reading, as_paths
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.names import listed
from costa_jax.datasets.storage import Log, dataset_path, write_log
from costa_jax.datasets.units import check_same_units
from costa_jax.errors import InputError
from costa_jax.files import PathLike, local_path
from costa_jax.progress import notify
from costa_jax.simulators.logs import action_range_of, expected_of
from costa_jax.simulators.migration import marks
from costa_jax.simulators.registry import FAMILIES, SIMULATORS, find_definition


def import_datasets(
    env: str,
    sources: Paths,
    data: PathLike = "data",
    *,
    first_task: int = 0,
    costs: PathLike | Sequence[Costs] | None = None,
    action_range: Bounds | None = None,
    cost_limit: CostLimit = None,
    **reading: Any,
) -> dict[int, Path]:
    """Copy one dataset per task to where training finds it.

    Nothing is written unless every source is sound, and nothing is overwritten.

    Args:
        env: The name to store them under. It needs no simulator.
        sources: A path for each task: a table, an `.npz` or HDF5 file, or a Minari dataset.
        data: The folder of the datasets.
        first_task: The number of the first source's task.
        costs: For each source, an array or `.npy` file of costs [row] that replace its own.
        action_range: The robot's lowest and highest actions, as numbers or arrays [action].
        cost_limit: The limit by which it warns of too few safe episodes. By default, the
            simulator's.
        **reading: `columns` maps fields to the file's names, as in `{"obs": ["x", "y"]}`. `horizon`
            is the episodes' time limit, `cost_names` renames several costs, and `functions` is a
            Python file that computes rewards or costs. `separator` and `decimal` describe a text
            table. `trust_rows` skips the check that rows form trajectories, and `allow_pickle`
            reads pickles.

    Returns:
        Each task's new file, by the task's number.
    """
    expected = expected_of(check_environment_name(env))
    limit = given_limit(cost_limit)
    if limit is None and (definition := find_definition(env)):
        limit = Limit.of(definition.cost_limit)
    sources = as_paths(sources)
    if isinstance(costs, str | os.PathLike):
        costs = [costs]
    if first_task < 0:
        raise InputError("the first task must be at least 0")
    if costs is not None and len(costs) != len(sources):
        raise InputError(f"there are {len(sources)} datasets, but costs for {len(costs)}")
    _free_paths(data, env, first_task, len(sources))

    names: list[str] = []
    logs: list[Log] = []
    for source, supplied in zip(sources, costs or [None] * len(sources), strict=True):
        for name, log in Reading(supplied, **reading).tasks(source, expected).items():
            expected = expected.fitting(*log)
            check_limit(name, log, limit)
            if len(sources) > 1 and log.provenance.get("functions", {}).get("task"):
                raise InputError(
                    f"TASKS in {reading['functions']} makes tasks of one log; "
                    "put these files in a folder, and give that"
                )
            names.append(name)
            logs.append(scale_actions(name, _declared(env, log), action_range))
    paths = _free_paths(data, env, first_task, len(logs))
    if logs:
        action_range_of(names, logs, env)
        check_same_units(names, logs)
    for (task, path), name, log in zip(paths.items(), names, logs, strict=True):
        write_log(path, log._replace(provenance=log.provenance | {"env": env, "task": task}))
        if len(logs) > len(sources):
            notify(f"{name} is task {task}.")
    if read := logs and logs[0].provenance.get("columns"):
        notify(f"Read {'; '.join(f'{field} from {listed(read[field])}' for field in read)}.")
    for fault in diagnose(names, logs, limit):
        notify(f"Warning: {fault}")
    return paths


def _declared(env: str, log: Log) -> Log:
    """Logs of a Gymnasium simulator hold its own actions, unless they say otherwise."""
    if env in FAMILIES and not log.algo:
        return log._replace(provenance=log.provenance | marks(FAMILIES[env]))
    if env not in SIMULATORS or "action_range" in log.provenance:
        return log
    declared = {"declared_actions": SIMULATORS[env].action_range.tolist()}
    return log._replace(provenance=declared | log.provenance)


def _free_paths(data: PathLike, env: str, first_task: int, count: int) -> dict[int, Path]:
    tasks = range(first_task, first_task + count)
    if tasks.stop > MOST_TASKS:
        raise InputError(f"that makes {tasks.stop} tasks, and the most is {MOST_TASKS}")
    paths = {task: dataset_path(local_path(data), env, task) for task in tasks}
    for path in paths.values():
        if path.exists():
            raise InputError(f"{path} exists; delete it, or set --first-task or --data")
    return paths
