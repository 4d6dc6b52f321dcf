"""Finding, reading and exporting datasets in any format that we read."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from costa_jax.datasets import dsrl, tables
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.expected import Expected
from costa_jax.datasets.fields import Field, Source
from costa_jax.datasets.functions import Functions
from costa_jax.datasets.minari import find_minari, open_minari, write_minari
from costa_jax.datasets.names import check_columns, listed
from costa_jax.datasets.number_sql import DECIMAL_MARKS
from costa_jax.datasets.storage import (
    FILE_NAME,
    Log,
    blaming,
    join_logs,
    logs_of,
    open_npz,
    write_log,
)
from costa_jax.datasets.trajectories import open_trajectories
from costa_jax.errors import InputError
from costa_jax.files import PathLike, local_path
from costa_jax.progress import notify

Costs = PathLike | np.ndarray | None  # One per row, or the .npy file of those.
Paths = PathLike | Sequence[PathLike]
_FORMATS = {".npz": "npz"} | dict.fromkeys(dsrl.SUFFIXES, "hdf5")
_WRITERS = {"npz": write_log, "hdf5": dsrl.write_hdf5, "minari": write_minari}
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


class Reading(NamedTuple):
    """A user's options for reading their files. Each is a flag of `costa data`."""

    costs: Costs = None
    allow_pickle: bool = False
    horizon: int | None = None
    columns: Mapping[str, str | Sequence[str]] | None = None  # By field, what a file calls it.
    cost_names: Sequence[str] | None = None
    functions: PathLike | None = None
    separator: str | None = None
    decimal: str | None = None
    trust_rows: bool = False

    def tasks(self, path: PathLike, expected: Expected = Expected()) -> dict[str, Log]:
        """The logs at a path, by what to call them."""
        functions = None if self.functions is None else Functions.read(Path(self.functions))
        expected = self._told(expected, functions)
        with _open(path, expected, self.costs, self.allow_pickle) as source:
            logs = logs_of(Path(path), source, expected, functions)
        named = {f"{path} (task {task})" if task else str(path): logs[task] for task in logs}
        for name, log in named.items():
            if self.trust_rows:
                log.provenance["rows"] = "trusted"
            if self.horizon and (most := EpisodeTable.of(log.steps).lengths.max()) > self.horizon:
                notify(
                    f"Warning: {name} marks its own ends, so its episodes of up to {most} "
                    f"steps are not cut at --horizon {self.horizon}."
                )
        return named

    def _told(self, expected: Expected, functions: Functions | None) -> Expected:
        if self.horizon is not None and not 1 <= self.horizon == int(self.horizon):
            raise InputError(f"the horizon must be a whole number from 1, not {self.horizon}")
        separator = _SEPARATORS.get(self.separator or "", self.separator)
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise InputError(f"--separator is one character, tab or space, not {separator!r}")
        if self.decimal not in (None, *DECIMAL_MARKS):
            raise InputError(f"--decimal is a point or a comma, not {self.decimal!r}")
        columns = check_columns(self.columns or {})
        computed = functions.labels.keys() if functions else set()
        for label in computed & {*columns, *["cost"] * (self.costs is not None)}:
            raise InputError(f"{self.functions} computes the {label}, so no flag may give it too")
        return expected._replace(
            horizon=int(self.horizon) if self.horizon else expected.horizon,
            labels=tuple(label for label in expected.labels if label not in computed),
            columns=columns,
            renamed_costs=tuple(self.cost_names or ()),
            separator=separator,
            decimal=self.decimal,
            checks_rows=not self.trust_rows,
            takes_origin=True,
            takes_choices=True,
        )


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
    with _open(path, expected, costs, allow_pickle) as source:
        return join_logs(list(logs_of(Path(path), source, expected).values()))


def export_dataset(
    source: PathLike, out: PathLike, *, format: str | None = None, **reading: Any
) -> None:
    """Convert a dataset to another format.

    Args:
        source: The dataset, in any format that `import_datasets` reads.
        out: The path to write, which must not exist.
        format: "npz", DSRL's "hdf5", or "minari". By default the suffix of `out` decides.
        **reading: How to read the source, as in `import_datasets`.
    """
    out = local_path(out)
    format = format or _FORMATS.get(out.suffix.lower())
    if format not in _WRITERS:
        raise InputError(f"end {out} in .npz or .hdf5, or set --format to {', '.join(_WRITERS)}")
    if out.exists():
        raise InputError(f"{out} exists; delete it, or choose another name")
    logs = Reading(**reading).tasks(source)
    if len(logs) > 1:
        raise InputError(f"there are several tasks, {listed(logs)}; import them, and export each")
    _WRITERS[format](out, *logs.values())


def _open(
    path: PathLike, expected: Expected, costs: Costs, allow_pickle: bool
) -> AbstractContextManager[Source]:
    path, *others = find_all_datasets(path)
    if others:
        raise InputError(f"{path.parent.parent} holds {1 + len(others)} datasets; give one")
    supplied = None if costs is None else _cost_field(costs)
    if folder := find_minari(path):
        return open_minari(folder, expected, supplied)
    if dsrl.find_hdf5(path):
        return dsrl.open_hdf5(path, expected, supplied)
    if tables.find_tables(path):
        return tables.open_tables(path, expected, supplied)
    if path.suffix.lower() == ".npz":
        return open_npz(path, expected, supplied, allow_pickle)
    if path.suffix.lower() == ".npy":
        return open_trajectories(path, expected, supplied, allow_pickle)
    suffixes = ", ".join([*_FORMATS, ".npy", *tables.SUFFIXES])
    advice = "; save it as CSV" * (path.suffix.lower() in (".xlsx", ".xls", ".ods"))
    raise InputError(f"{path} is not a Minari dataset, and does not end in {suffixes}{advice}")


def _cost_field(costs: PathLike | np.ndarray) -> Field:
    if isinstance(costs, np.ndarray):
        return Field.of("the supplied costs", costs)
    with blaming(Path(costs), ".npy file"):
        return Field.of(os.fspath(costs), np.lib.format.open_memmap(costs, "r"))
