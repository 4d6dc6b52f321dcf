"""Tables with a row per step: one file, or a folder of them, as LeRobot keeps."""

import functools
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from costa_jax.datasets.cells import Cells, Kind
from costa_jax.datasets.expected import Expected
from costa_jax.datasets.fields import (
    CLOCKS,
    IDS,
    Field,
    Source,
    check_size,
    dispensable,
    select_columns,
)
from costa_jax.datasets.names import has_actions, listed, matching, named, natural_order
from costa_jax.datasets.storage import blaming
from costa_jax.datasets.text import COMPRESSIONS, copy_rows
from costa_jax.errors import InputError, first_line
from costa_jax.progress import notify

SUFFIXES = (".csv", ".tsv", ".parquet")
_OTHER_DATA = (".txt", ".npz", ".h5", ".hdf5", ".xlsx", ".zip", ".zst")
_KINDS: dict[str, Kind] = {"episode": "id", "robot": "id", "task": "name"}
_KINDS |= dict.fromkeys(CLOCKS, "clock")
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
_LEROBOT = "meta/info.json"


def find_tables(path: Path) -> list[Path]:
    """The table at a path, or all below a folder. A `.txt` beside others may be a note."""
    files = _files_in(path) if path.is_dir() else [path]
    tables = [file for file in files if _kind_of(file) in SUFFIXES]
    tables = tables or [file for file in files if _kind_of(file) == ".txt"]
    return sorted(tables, key=lambda file: natural_order(str(file)))


@contextmanager
def open_tables(path: Path, expected: Expected, costs: Field | None = None) -> Iterator[Source]:
    """A folder's tables are read as one, whose `file` field tells them apart."""
    import duckdb  # Slow to import, and only tables need it.

    with duckdb.connect(config=_SETTINGS) as database, tempfile.TemporaryDirectory() as scratch:
        database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        tables = _Tables(database, path, Path(scratch, "rows.csv"), expected)
        if costs is not None and len(tables.files) > 1:
            raise InputError(f"{path} holds {len(tables.files)} tables, and --costs is for one")
        _say_what_is_read(path, tables.files)
        fields = tables.fields(costs is not None)
        with blaming(path, "table"):
            if costs is not None and costs.shape[:1] != (count := fields["obs"].shape[:1]):
                raise InputError(
                    f"it has {count[0]} rows, but {costs.name} has shape {costs.shape}"
                )
            yield Source(fields | ({"cost": costs} if costs else {}), tables.keys, tables.column)


class _Tables:
    def __init__(self, database: Any, path: Path, scratch: Path, expected: Expected) -> None:
        self._database = database
        self._path = path
        self._scratch = scratch
        self._expected = expected
        self._numbers: list[np.ndarray] = []  # The row numbers of each file.
        self.files = find_tables(path)
        self.keys: list[str] = []  # The first file's.

    def fields(self, has_costs: bool) -> dict[str, Field]:
        columns: dict[str, list[str]] = {}
        parts: dict[tuple[str, str], list[np.ndarray]] = {}
        size = 0
        for file in self.files:
            with self._open(file) as cells:
                from_path = _partitions(self._path, file)
                keys = [*cells.keys, *(x for x in from_path if x not in cells.keys)]
                found = select_columns(keys, self._expected, has_costs)
                # A folder's name can be a label, but is never a step's number.
                found = {x: own for x, own in found.items() if x in IDS or own[0] in cells.keys}
                self.keys, columns = self.keys or keys, columns or found
                found = _as_in_first(found, columns)
                for (name, index), values in self._read(cells, found, from_path).items():
                    own = parts.setdefault((name, columns[name][index]), [])
                    if own and own[0].shape[1:] != values.shape[1:]:
                        raise InputError(f"{found[name][index]} has another size in the first file")
                    own.append(values)
                    size += 4 * values.size
                check_size(size / 2**30, "it joins the files before it")
        fields = {
            name: Field.side_by_side([self._field(key, parts[name, key]) for key in keys])
            for name, keys in columns.items()
        }
        if self._path.is_dir():
            counts = list(map(len, self._numbers))
            fields["file"] = Field.of("the file", np.arange(len(counts), dtype="i").repeat(counts))
        return fields

    def column(self, key: str) -> Field:
        """Any column, with all its digits."""
        parts = []
        kind: Kind | None = None
        for file, numbers in zip(self.files, self._numbers, strict=True):
            with self._open(file) as cells:
                if key not in cells.keys and key in (from_path := _partitions(self._path, file)):
                    parts.append(np.full(len(numbers), from_path[key], object))
                    continue
                own = named(cells.keys, key, "a function")[0]
                kind = kind or cells.kind_of(own)
                parts.append(cells.read({own: kind})[0][own])
        return self._field(key, parts)

    @contextmanager
    def _open(self, file: Path) -> Iterator[Cells]:
        import duckdb

        expected = self._expected
        is_header = functools.partial(has_actions, given=expected.columns)
        with blaming(file, "table"):
            try:
                if file.suffix.lower() == ".parquet":
                    yield Cells(self._database, file, None, expected.decimal)
                else:
                    header = copy_rows(file, self._scratch, is_header, expected.separator)
                    yield Cells(self._database, self._scratch, header, expected.decimal)
            except duckdb.Error as error:
                cause = first_line(error)
                advice = "; look there for too many cells or an open quote" * ("Line" in cause)
                raise InputError(cause + advice) from error

    def _read(
        self, cells: Cells, found: Mapping[str, Sequence[str]], from_path: Mapping[str, str]
    ) -> dict[tuple[str, int], np.ndarray]:
        """Each field's columns, by their place in it."""
        kinds = {key: _KINDS.get(name, "number") for name, keys in found.items() for key in keys}
        try:
            values, numbers = cells.read({key: kinds[key] for key in kinds if key in cells.keys})
        except InputError as error:
            blamed = (
                name for name, keys in found.items() if str(error).startswith(f"{keys[0]} is")
            )
            with dispensable(next(blamed, "")):
                raise
        self._numbers.append(numbers)
        for key in kinds.keys() - values.keys():
            label = from_path[key] if kinds[key] == "name" else hash(from_path[key]) % 2**63
            values[key] = np.full(len(numbers), label, object if kinds[key] == "name" else "u8")
        for name in found.keys() & {"step", *self._expected.columns} & set(CLOCKS):
            if (unread := np.isnan(values[found[name][0]])).any():
                with dispensable(name):
                    raise cells.bad_cell(found[name][0], numbers[unread][0])
        return {(x, at): values[key] for x, keys in found.items() for at, key in enumerate(keys)}

    def _field(self, key: str, parts: list[np.ndarray]) -> Field:
        """A field that can be read only once, since reading frees its parts."""

        def read() -> np.ndarray:
            whole = parts[0] if len(parts) == 1 else np.concatenate(parts)
            parts.clear()
            return whole

        shape = sum(map(len, parts)), *parts[0].shape[1:]
        field = Field(key, shape, parts[0].dtype, read, self._locate)
        names = self._lerobot_names.get(key, ())
        return field._replace(names=names) if len(set(names)) == field.width else field

    @functools.cached_property
    def _lerobot_names(self) -> dict[str, tuple[str, ...]]:
        """The names of each vector's entries, which LeRobot gives as a list or as lists by kind."""
        if not (self._path / _LEROBOT).is_file():
            return {}
        with blaming(self._path / _LEROBOT, "JSON file"):
            features = json.loads((self._path / _LEROBOT).read_bytes()).get("features", {})
            names = {key: feature.get("names") or [] for key, feature in features.items()}
            lists = {
                key: list(x.values()) if isinstance(x, dict) else [x] for key, x in names.items()
            }
            return {
                key: tuple(str(x) for own in lists[key] for x in np.ravel(own)) for key in lists
            }

    def _locate(self, row: int) -> str:
        for file, numbers in zip(self.files, self._numbers, strict=True):
            if row < len(numbers):
                where = f" of {file.relative_to(self._path)}" if self._path.is_dir() else ""
                return f"row {numbers[row]}{where}"
            row -= len(numbers)
        raise IndexError(row)


def _as_in_first(
    found: dict[str, list[str]], first: Mapping[str, Sequence[str]]
) -> dict[str, list[str]]:
    """A file's columns for each field, in the order of the first file's."""
    for name in sorted(found.keys() ^ first.keys()):
        has, lacks = ("it", "the first file") if name in found else ("the first file", "it")
        key = (found if name in found else first)[name][0]
        raise InputError(f"{has} has {key}, but {lacks} does not; give all files the same columns")
    ordered = {}
    for name, keys in found.items():
        order = matching(keys, first[name], name) if len(keys) + len(first[name]) > 2 else None
        if len(keys) != len(first[name]):
            raise InputError(f"it has {listed(keys)}, but the first file {listed(first[name])}")
        ordered[name] = [keys[index] for index in order] if order else keys
    return ordered


def _partitions(folder: Path, file: Path) -> dict[str, str]:
    """The columns that a partitioned table keeps in its folders' names, as in `task=wet`."""
    parts = file.relative_to(folder).parts[:-1]
    return dict(part.split("=", 1) for part in parts if "=" in part)


def _files_in(folder: Path) -> list[Path]:
    """The files under a folder that are not hidden. In LeRobot's, only those under `data`."""
    found = (folder / "data" if (folder / _LEROBOT).is_file() else folder).rglob("*")
    shown = (x for x in found if not any(part[0] == "." for part in x.relative_to(folder).parts))
    return [file for file in shown if file.is_file()]


def _kind_of(file: Path) -> str:
    """A file's suffix, ignoring any compression's."""
    return (Path(file.stem) if file.suffix.lower() in COMPRESSIONS else file).suffix.lower()


def _say_what_is_read(path: Path, tables: Sequence[Path]) -> None:
    if not path.is_dir() or (path / _LEROBOT).is_file():
        return
    others = {file for file in _files_in(path) if _kind_of(file) in _OTHER_DATA} - set(tables)
    if others:
        names = sorted(str(file.relative_to(path)) for file in others)
        notify(f"Warning: {path}: only its tables are read, and not {listed(names)}.")
    folders = sorted({file.parent for file in tables if not _partitions(path, file)})
    if len(folders) > 1:
        notify(
            f"{path}: the tables of {len(folders)} folders are read as one dataset. "
            "If each folder is a task, give each as a PATH of its own."
        )
