"""Where an environment's datasets are, and reading them, whether or not it has a simulator here."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from costa_jax.config.schema import MOST_TASKS
from costa_jax.datasets.fields import Expected
from costa_jax.datasets.layout import Layout
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.storage import FILE_NAME, Log, dataset_path, read_log
from costa_jax.errors import InputError
from costa_jax.simulators.migration import logged_range
from costa_jax.simulators.registry import FAMILIES, SIMULATORS, find_definition, get_definition
from costa_jax.simulators.tasks import Draw, Parameters, TaskSet, are_same


def expected_of(env: str) -> Expected:
    if family := find_definition(env):
        names = tuple(Limit.of(family.cost_limit).names)
        return Expected(family.obs_size, family.action_size, family.horizon, names)
    return Expected()


def training_files(data: Path, env: str, draw: Draw = Draw()) -> list[Path]:
    """Without a simulator, every dataset of this name is a training task."""
    if draw.training is not None:
        count = draw.training
    elif family := find_definition(env):
        count = len(TaskSet.choose(family, Draw()).training)
    else:
        folders = (path.parent.name for path in data.glob(f"{env}_*/{FILE_NAME}"))
        count = max(sum(name.removeprefix(f"{env}_").isdecimal() for name in folders), 1)
        if count > MOST_TASKS:
            raise InputError(f"{data} has {count} tasks of {env}, and the most is {MOST_TASKS}")
    folder = _folder(data, env, draw._replace(held_out=None))
    files = [dataset_path(folder, env, task) for task in range(count)]
    if draw.more:
        tasks = TaskSet.choose(get_definition(env), draw)
        files += [dataset_of(data, tasks, task) for task in tasks.trained[count:]]
    return files


def dataset_of(data: Path, tasks: TaskSet, task: int) -> Path:
    folder, number = stored_as(data, tasks, task)
    return dataset_path(folder, tasks.family.name, number)


def stored_as(data: Path, tasks: TaskSet, task: int) -> tuple[Path, int]:
    """The folder of a task's dataset, and its number there. A fixed task keeps its own number."""
    family = tasks.family
    if (index := task - len(tasks.training)) < 0:
        return _folder(data, family.name, tasks.draw._replace(held_out=None)), task
    if tasks.draw.held_out is None:
        return data, family.held_out_tasks[index]
    return _folder(data, family.name, tasks.draw._replace(training=None)), index


def _folder(data: Path, env: str, draw: Draw) -> Path:
    return data / f"{env}{draw.label}" if draw.label else data


def read_logs(
    files: list[Path],
    env: str,
    drawn: Sequence[Parameters | None] = (),
    layout: Layout | None = None,
) -> list[Log]:
    """`drawn` is the task that each file must be from, where that is not a fixed one.

    Observations are ordered and measured as in a run's `layout`, or else as in the first file.
    """
    logs = []
    # A robot of ours observes in float32, so its logs are not measured from an origin.
    expected = expected_of(env)._replace(checks_rows=True, takes_origin=env not in FAMILIES)
    expected = expected._replace(layout=layout)
    for path, parameters in zip_longest(files, drawn):
        if not path.is_file():
            raise InputError(f"no dataset at {path}{_advice(env, parameters)} or set --data")
        log = read_log(path, expected)
        if not _is_from_task(log, env, parameters):
            raise InputError(
                f"{path} is from another task than the one it is read for; delete it, or set --data"
            )
        logs.append(log)
        expected = expected.fitting(*log)
    return logs


def _is_from_task(log: Log, env: str, parameters: Parameters | None) -> bool:
    if env in SIMULATORS and "keywords" in log.provenance:  # Imported logs record no keywords.
        keywords = dict(enumerate(SIMULATORS[env].keywords)).get(log.provenance.get("task", -1))
        return log.provenance["keywords"] == keywords
    return env not in FAMILIES or are_same(log.provenance.get("parameters"), parameters)


def check_imported_alike(files: Sequence[Path | str], logs: Sequence[Log], env: str) -> None:
    """Refuse logs that differ in their discrete choices, cost window or action range."""
    for name in ("action_choices", "cost_window"):
        for path, log in zip(files, logs, strict=True):
            if (theirs := log.provenance.get(name)) != (first := logs[0].provenance.get(name)):
                raise InputError(
                    f"{path} has the {name} {theirs}, but {files[0]} has {first}; import both "
                    f"with one --{name.replace('_', '-')}"
                )
    action_range_of(files, logs, env)


def action_range_of(
    files: Sequence[Path | str], logs: Sequence[Log], env: str
) -> list[list[float]]:
    """What the actions -1 and 1 are in the robot's own units: [2, action]. All logs must agree."""

    def own(log: Log) -> Any:
        return logged_range(FAMILIES[env], log.provenance) if env in FAMILIES else (-1, 1)

    size = logs[0].steps.action.shape[1]
    ranges = [
        np.array([np.broadcast_to(np.ravel(end), size) for end in ends], float)
        for ends in (log.provenance.get("action_range", own(log)) for log in logs)
    ]
    for path, other in zip(files, ranges, strict=True):
        if not np.allclose(other, ranges[0], atol=0):
            raise InputError(
                f"the actions -1 and 1 stand for {other.tolist()} in {path}, but for "
                f"{ranges[0].tolist()} in {files[0]}; import both with one --action-range"
            )
    return ranges[0].tolist()


def _advice(env: str, parameters: Parameters | None) -> str:
    if find_definition(env) is None:
        return f", and {env!r} is not one of {', '.join(FAMILIES)}; run `costa data import`"
    return "; run `costa collect`" + " with the same --tasks" * (parameters is not None)
