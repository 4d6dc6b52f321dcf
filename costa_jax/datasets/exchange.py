"""Finding, reading and exporting datasets in any format that we read."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from costa_jax.datasets import dsrl, tables
from costa_jax.datasets.action_range import scale_actions as scale_actions
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.expected import Expected
from costa_jax.datasets.fields import Field
from costa_jax.datasets.minari import find_minari, read_minari, write_minari
from costa_jax.datasets.names import check_columns, listed
from costa_jax.datasets.storage import FILE_NAME, Log, blaming, join_logs, read_log, write_log
from costa_jax.datasets.trajectories import read_trajectories
from costa_jax.errors import InputError
from costa_jax.files import PathLike, local_path
from costa_jax.progress import notify

Costs = PathLike | np.ndarray | None  # One per row, or the .npy file of those.
Paths = PathLike | Sequence[PathLike]
Columns = Mapping[str, str | Sequence[str]] | None  # By field, what a file calls it.
_FORMATS = {".npz": "npz"} | dict.fromkeys(dsrl.SUFFIXES, "hdf5")
_WRITERS = {"npz": write_log, "hdf5": dsrl.write_hdf5, "minari": write_minari}


class Reading(NamedTuple):
    """What a user says of how to read their files."""

    costs: Costs = None
    allow_pickle: bool = False
    horizon: int | None = None
    columns: Columns = None
    cost_names: Sequence[str] | None = None

    def tasks(self, path: PathLike, expected: Expected = Expected()) -> dict[str, Log]:
        """The logs at a path, by what to call them. Only a table can hold several."""
        if self.horizon is not None and not 1 <= self.horizon == int(self.horizon):
            raise InputError(f"the horizon must be a whole number from 1, not {self.horizon}")
        expected = expected._replace(
            horizon=int(self.horizon) if self.horizon else expected.horizon,
            columns=check_columns(self.columns or {}),
            renamed_costs=tuple(self.cost_names or ()),
        )
        logs = _read_tasks(path, expected, self.costs, self.allow_pickle)
        named = {f"{path} (task {task})" if task else str(path): logs[task] for task in logs}
        for name, log in named.items() if self.horizon else ():
            if (longest := EpisodeTable.of(log.steps).lengths.max()) > expected.horizon:
                notify(
                    f"Warning: {name} marks its own ends, so its episodes of up to {longest} "
                    f"steps are not cut at --horizon {self.horizon}."
                )
        return named


def find_datasets(path: PathLike) -> list[Path]:
    """The dataset at a path, or those of ours in a folder."""
    path = local_path(path)
    if not path.is_dir() or find_minari(path):
        return [path]
    if found := sorted([*path.glob(FILE_NAME), *path.glob(f"*/{FILE_NAME}")]):
        return found
    if tables.find_tables(path):
        return [path]
    raise InputError(f"{path} holds no {FILE_NAME} and no table, and is not a Minari dataset")


def as_paths(paths: Paths) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def find_all_datasets(paths: Paths) -> list[Path]:
    found = [dataset for path in as_paths(paths) for dataset in find_datasets(path)]
    for path in found:
        if not path.exists() and not dsrl.find_hdf5(path):
            raise InputError(f"{path} does not exist")
    return found


def read_dataset(
    path: PathLike, expected: Expected = Expected(), costs: Costs = None, allow_pickle: bool = False
) -> Log:
    """All the steps at a path, even if a table's column splits them into tasks."""
    return join_logs(list(_read_tasks(path, expected, costs, allow_pickle).values()))


def export_dataset(
    source: PathLike,
    out: PathLike,
    *,
    format: str | None = None,
    costs: Costs = None,
    allow_pickle: bool = False,
    horizon: int | None = None,
    columns: Columns = None,
    cost_names: Sequence[str] | None = None,
) -> None:
    """Write a dataset as `npz`, DSRL's `hdf5` or `minari`. By default `out`'s suffix decides."""
    out = local_path(out)
    format = format or _FORMATS.get(out.suffix.lower())
    if format not in _WRITERS:
        raise InputError(f"end {out} in .npz or .hdf5, or set --format to {', '.join(_WRITERS)}")
    if out.exists():
        raise InputError(f"{out} exists; delete it, or choose another name")
    logs = Reading(costs, allow_pickle, horizon, columns, cost_names).tasks(source)
    if len(logs) > 1:
        raise InputError(f"there are several tasks, {listed(logs)}; import them, and export each")
    _WRITERS[format](out, *logs.values())


def _read_tasks(
    path: PathLike, expected: Expected, costs: Costs, allow_pickle: bool
) -> dict[str, Log]:
    path, *others = find_all_datasets(path)
    if others:
        raise InputError(f"{path.parent.parent} holds {1 + len(others)} datasets; give one")
    supplied = None if costs is None else _cost_field(costs)
    if folder := find_minari(path):
        return {"": read_minari(folder, expected, supplied)}
    if dsrl.find_hdf5(path):
        return {"": dsrl.read_hdf5(path, expected, supplied)}
    if tables.find_tables(path):
        return tables.read_tables(path, expected, supplied)
    if path.suffix.lower() == ".npz":
        return {"": read_log(path, expected, supplied, allow_pickle)}
    if path.suffix.lower() == ".npy":
        return {"": read_trajectories(path, expected, supplied, allow_pickle)}
    suffixes = ", ".join([*_FORMATS, ".npy", *tables.SUFFIXES])
    advice = "; save it as CSV" * (path.suffix.lower() in (".xlsx", ".xls", ".ods"))
    raise InputError(f"{path} is not a Minari dataset, and does not end in {suffixes}{advice}")


def _cost_field(costs: PathLike | np.ndarray) -> Field:
    if isinstance(costs, np.ndarray):
        return Field.of("the supplied costs", costs)
    with blaming(Path(costs), ".npy file"):
        return Field.of(os.fspath(costs), np.lib.format.open_memmap(costs, "r"))
