"""Datasets from elsewhere, put where training finds them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from costa_jax.collect.fleet import MOST_GROUPS, split_log
from costa_jax.config.loading import check_environment_name
from costa_jax.config.schema import MOST_TASKS
from costa_jax.datasets.action_range import Bounds, scale_actions
from costa_jax.datasets.choices import encode_choices
from costa_jax.datasets.description import CostLimit, check_limit, given_limit
from costa_jax.datasets.diagnosis import diagnose
from costa_jax.datasets.episodes import EpisodeTable, cut_into_windows
from costa_jax.datasets.exchange import Costs, Paths, Reading, as_paths
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.names import listed
from costa_jax.datasets.storage import Log, dataset_path, write_log
from costa_jax.datasets.transition import concatenate
from costa_jax.datasets.units import check_same_units
from costa_jax.errors import InputError
from costa_jax.files import PathLike, local_path
from costa_jax.progress import notify
from costa_jax.simulators.logs import check_imported_alike, expected_of, read_logs
from costa_jax.simulators.migration import marks
from costa_jax.simulators.registry import FAMILIES, SIMULATORS, find_definition
from costa_jax.simulators.tasks import Definition

_ENDLESS = 2**31 - 1  # A horizon under which a log needs no marks of its ends.


def import_datasets(
    env: str,
    sources: Paths,
    data: PathLike = "data",
    *,
    first_task: int = 0,
    costs: PathLike | Sequence[Costs] | None = None,
    append: bool = False,
    groups: int | None = None,
    action_range: Bounds | None = None,
    action_choices: Sequence[float] | None = None,
    cost_window: int | None = None,
    cost_limit: CostLimit = None,
    **reading: Any,
) -> dict[int, Path]:
    """Copy one dataset per task to where training finds it.

    Nothing is written unless every source is sound, and no step is overwritten.

    Args:
        env: The name to store them under. It needs no simulator.
        sources: A path for each task: a table, an `.npz` or HDF5 file, or a Minari dataset.
        data: The folder of the datasets.
        first_task: The number of the first source's task.
        costs: For each source, an array or `.npy` file of costs [row] that replace its own.
        append: Add the episodes to the tasks that exist, from `first_task` on.
        groups: Split one log into so many tasks, by how its episodes charge. By default, a name's
            only log is split wherever its episodes clearly differ in that.
        action_choices: The values of a discrete action, unless the simulator or Minari has them.
        cost_window: For a plant that never stops, the limit holds for any so many steps in a row.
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
    definition, limit = find_definition(env), given_limit(cost_limit)
    if definition:
        if cost_window or action_choices:
            raise InputError(f"{env} says itself how it acts and is limited; leave those flags out")
        limit = limit or Limit.of(definition.cost_limit)
        action_choices = definition.action_choices
    sources = as_paths(sources)
    if isinstance(costs, str | os.PathLike):
        costs = [costs]
    if first_task < 0:
        raise InputError("the first task must be at least 0")
    if costs is not None and len(costs) != len(sources):
        raise InputError(f"there are {len(sources)} datasets, but costs for {len(costs)}")
    if groups is not None and (append or groups not in range(1, MOST_GROUPS + 1)):
        raise InputError(f"--groups is from 1 to {MOST_GROUPS}, and makes new tasks, not {groups}")
    paths = _paths(data, env, first_task, len(sources), append)
    if append:  # What the first log was imported with holds for these too.
        (first,) = read_logs([paths[first_task]], env)
        expected = expected.fitting(*first)
        action_choices = action_choices or first.layout.action_choices
        cost_window = (
            cost_window or (not definition and first.provenance.get("cost_window")) or None
        )
        if action_range is None and not action_choices:
            action_range = first.provenance.get("action_range")
    if cost_window is not None:
        cost_window = Limit.of(0).within_any(cost_window).window
        expected = expected._replace(horizon=_ENDLESS)

    names: list[str] = []
    logs: list[Log] = []
    for source, supplied in zip(sources, costs or [None] * len(sources), strict=True):
        told = expected.of_choices() if action_choices else expected
        for name, log in Reading(supplied, **reading).tasks(source, told).items():
            expected = expected.fitting(*log)
            check_limit(name, log, limit)
            if len(sources) > 1 and log.provenance.get("functions", {}).get("task"):
                raise InputError(
                    f"TASKS in {reading['functions']} makes tasks of one log; "
                    "put these files in a folder, and give that"
                )
            log = _with_actions(env, name, log, action_range, action_choices)
            names.append(name)
            logs.append(_with_window(log, cost_window, definition))
    is_only = len(logs) == 1 and not (definition or append or first_task)
    if groups or (is_only and not dataset_path(local_path(data), env, 1).exists()):
        names, logs = split_log(names, logs, groups)
    paths = _paths(data, env, first_task, len(logs), append)
    if logs:
        check_imported_alike(names, logs, env)
        check_same_units(names, logs)
    if append:
        logs = [_appended(env, *x) for x in zip(paths.values(), names, logs, strict=True)]
    for (task, path), name, log in zip(paths.items(), names, logs, strict=True):
        write_log(path, log._replace(provenance=log.provenance | {"env": env, "task": task}))
        if len(logs) > len(sources):
            notify(f"{name} is task {task}.")
    if read := logs and not append and logs[0].provenance.get("columns"):
        notify(f"Read {'; '.join(f'{field} from {listed(read[field])}' for field in read)}.")
    for fault in diagnose(names, logs, limit):
        notify(f"Warning: {fault}")
    return paths


def _with_actions(
    env: str, name: str, log: Log, bounds: Bounds | None, choices: Sequence[float] | None
) -> Log:
    choices = choices or log.provenance.get("declared_choices") or log.layout.action_choices
    if choices and bounds is not None:
        raise InputError(f"{name} has discrete actions; leave out --action-range")
    if choices:
        return encode_choices(name, log, choices)
    return scale_actions(name, _declared(env, log), bounds)


def _with_window(log: Log, window: int | None, definition: Definition | None) -> Log:
    """A simulator's episodes stay as long as they are."""
    steps = cut_into_windows(log.steps, window) if window else log.steps
    window = Limit.of(definition.cost_limit).window if definition else window
    return Log(steps, log.provenance | ({"cost_window": window} if window else {}))


def _appended(env: str, path: Path, name: str, log: Log) -> Log:
    """The dataset at `path`, followed by the episodes of `log`."""
    (old,) = read_logs([path], env)
    check_imported_alike([path, name], [old, log], env)
    both = concatenate([old.as_logged, log.as_logged])
    table, count = EpisodeTable.of(both), len(EpisodeTable.of(old.steps).starts)
    last = table.starts + table.lengths - 1
    marks = np.column_stack([both.obs[table.starts], both.action[last], *table[1:]])
    if {x.tobytes() for x in marks[count:]} <= {x.tobytes() for x in marks[:count]}:
        raise InputError(f"{path} already has the episodes of {name}")
    return Log(both, {key: x for key, x in old.provenance.items() if key != "obs_origin"})


def _declared(env: str, log: Log) -> Log:
    """Logs of a Gymnasium simulator hold its own actions, unless they say otherwise."""
    if env in FAMILIES and not log.algo:
        return log._replace(provenance=log.provenance | marks(FAMILIES[env]))
    if env not in SIMULATORS or "action_range" in log.provenance:
        return log
    declared = {"declared_actions": SIMULATORS[env].action_range.tolist()}
    return log._replace(provenance=declared | log.provenance)


def _paths(data: PathLike, env: str, first_task: int, count: int, exist: bool) -> dict[int, Path]:
    tasks = range(first_task, first_task + count)
    if tasks.stop > MOST_TASKS:
        raise InputError(f"that makes {tasks.stop} tasks, and the most is {MOST_TASKS}")
    paths = {task: dataset_path(local_path(data), env, task) for task in tasks}
    for path in paths.values():
        if path.exists() and not exist:
            raise InputError(f"{path} exists; delete it, or set --first-task, --append or --data")
        if exist and not path.exists():
            raise InputError(f"there is no {path} to append to; leave out --append")
    return paths
