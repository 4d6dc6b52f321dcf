"""Tables with a row per step: one file, or a folder of them, as LeRobot keeps."""

import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from costa_jax.datasets.cells import Cells
from costa_jax.datasets.ends import MARKS
from costa_jax.datasets.expected import Expected
from costa_jax.datasets.fields import Field, check_size, read_steps, select_columns
from costa_jax.datasets.names import check_same_columns, fold, has_actions, natural_order
from costa_jax.datasets.storage import Log, blaming, join_logs
from costa_jax.errors import InputError, first_line

SUFFIXES = (".csv", ".tsv", ".parquet")
_NO_DOWNLOADS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


def find_tables(path: Path) -> list[Path]:
    """The table at a path, or all in a folder. Of LeRobot's, only those under `data` are steps."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in (*SUFFIXES, ".txt") else []
    found = path.glob("data/**/[!.]*" if (path / "meta/info.json").is_file() else "[!.]*")
    files = [file for file in found if file.suffix.lower() in SUFFIXES and file.is_file()]
    return sorted(files, key=lambda file: natural_order(str(file)))


def read_tables(path: Path, expected: Expected, costs: Field | None = None) -> dict[str, Log]:
    """The log of each task that a column names, or else one log under an empty name."""
    import duckdb  # Slow to import, and only tables need it.

    files = find_tables(path)
    if costs is not None and len(files) > 1:
        raise InputError(f"{path} holds {len(files)} tables, and --costs is for one")
    tasks: dict[str, list[Log]] = {}
    first: Log | None = None
    size = 0
    is_header = functools.partial(has_actions, given=expected.columns)
    with duckdb.connect(config=_NO_DOWNLOADS) as database, tempfile.TemporaryDirectory() as scratch:
        database.execute("SET enable_progress_bar = false")
        for file in files:
            with blaming(file, "table"):
                try:
                    cells = Cells(database, file, Path(scratch), is_header)
                    fields = _read_fields(cells, expected, costs)
                except duckdb.Error as error:
                    advice = "; look there for too many cells or an open quote"
                    cause = first_line(error)
                    raise InputError(cause + advice * ("Line" in cause)) from error
                for task, log in _split(fields, expected, is_one_of_many=path.is_dir()):
                    first = first or log
                    check_same_columns(log.provenance, first.provenance)
                    expected = expected.fitting(log.steps, log.cost_names)
                    tasks.setdefault(task, []).append(log)
                    size += sum(column.nbytes for column in log.steps)
                    check_size(size / 2**30, "it joins the files before it")
    return {task: join_logs(tasks[task]) for task in sorted(tasks, key=natural_order)}


def _read_fields(cells: Cells, expected: Expected, costs: Field | None) -> dict[str, Field]:
    columns = select_columns(cells.keys, expected, costs is not None)
    values, rows = cells.read(columns)

    def column(key: str, array: np.ndarray) -> Field:
        return Field.of(key, array)._replace(locate=lambda index: cells.locate(rows[index]))

    episodes = columns.pop("episode", [])
    fields = {
        name: Field.side_by_side([column(key, values[key]) for key in keys])
        for name, keys in columns.items()
    }
    if episodes:
        fields["episode"] = column(episodes[0], _numbers([values[key] for key in episodes]))
    if costs is not None and costs.shape[:1] != rows.shape:
        raise InputError(f"it has {len(rows)} rows, but {costs.name} has shape {costs.shape}")
    return fields if costs is None else fields | {"cost": costs}


def _numbers(labels: Sequence[np.ndarray]) -> np.ndarray:
    """A number for each row's labels, in the order in which they first appear."""
    seen: dict[tuple[str, ...], int] = {}
    return np.array([seen.setdefault(row, len(seen)) for row in zip(*labels, strict=True)])


def _split(
    fields: dict[str, Field], expected: Expected, is_one_of_many: bool
) -> Iterator[tuple[str, Log]]:
    count = fields["obs"].shape[0]
    if is_one_of_many and not fields.keys() & set(MARKS) - {"terminated"}:
        fields["episode"] = Field.of("the file", np.zeros(count))
    names = fields.pop("task").read() if "task" in fields else np.full(count, "")
    tasks = _numbers([names]) if names[0] else np.zeros(count, int)
    by_task = np.argsort(tasks, kind="stable")
    for rows in np.split(by_task, np.cumsum(np.bincount(tasks))[:-1]):
        if "episode" in fields and "step" in fields:
            rows = rows[_in_time(fields["episode"].read()[rows], fields["step"].read()[rows])]
        own = fields
        if not np.array_equal(rows, np.arange(count)):
            own = {name: _take(field, rows) for name, field in fields.items()}
        steps, provenance = read_steps(own, expected)
        provenance["columns"] = {name: list(fields[name].parts) for name in ("obs", "action")}
        if "cost" in fields and fields["cost"].parts:
            provenance["columns"]["cost"] = sorted(fields["cost"].parts, key=fold)
        yield str(names[rows[0]]), Log(steps, provenance)


def _in_time(episode: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The order of rows by episode and step, or as they are where two rows share both."""
    order = np.lexsort((step.reshape(len(step), -1)[:, 0], episode))
    twice = (np.diff(episode[order]) == 0) & (np.diff(step[order], axis=0).ravel() == 0)
    return np.arange(len(step)) if twice.any() else order


def _take(field: Field, rows: np.ndarray) -> Field:
    return field._replace(
        shape=(len(rows), *field.shape[1:]),
        read=lambda: field.read()[rows],
        locate=lambda index: field.locate(int(rows[index])),
    )
