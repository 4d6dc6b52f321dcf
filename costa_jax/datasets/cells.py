"""The cells of one CSV, TSV or Parquet file as numbers. DuckDB parses the file."""

import glob
import json
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from costa_jax.datasets.fields import check_size
from costa_jax.errors import InputError

if TYPE_CHECKING:
    import duckdb

# The header is read as a row, since DuckDB would rename a column that comes twice.
_TEXT = """$path, header = false, null_padding = true, comment = '', quote = '"',
    escape = '"', parallel = false"""
_SNIFF = f"""SELECT Delimiter, len(Columns)
    FROM sniff_csv({_TEXT}, all_varchar = true, strict_mode = false)"""
_READ_TEXT = f"""read_csv(
    {_TEXT}, auto_detect = false, delim = $delimiter, columns = $columns, hive_partitioning = false
)"""
_READ_PARQUET = "read_parquet($path, hive_partitioning = false)"
_NAN = "'nan'::FLOAT"


class Cells:
    """A table. In text, the header is the first row that `is_header` takes, below any title."""

    def __init__(
        self,
        database: "duckdb.DuckDBPyConnection",
        path: Path,
        scratch: Path,
        is_header: Callable[[list[str]], bool],
    ) -> None:
        self._is_csv = path.suffix.lower() != ".parquet"
        self._database = database
        readable = _as_utf8(path, scratch / "table.csv") if self._is_csv else path.absolute()
        self._source: dict[str, object] = {"path": glob.escape(str(readable))}
        if self._is_csv:
            [(delimiter, count)] = database.execute(_SNIFF, self._source).fetchall()
            columns = {f"column{index}": "VARCHAR" for index in range(count + 1)}
            self._source |= {"delimiter": delimiter, "columns": columns}
        top = self._query("*", "LIMIT 100")
        self._names = [column[0] for column in top.description]
        self._types = [str(column[1]) for column in top.description]
        rows = top.fetchall()
        self._skipped = 0
        if self._is_csv and rows:
            texts = [[(cell or "").strip() for cell in row] for row in rows]
            self._names = next(filter(is_header, texts), texts[0])
            self._skipped = texts.index(self._names) + 1
        self.keys = [name for name in self._names if name]
        filled = (
            x for x in rows[self._skipped :] if any(str(y).strip() for y in x if y is not None)
        )
        self._sample = next(filled, ())
        if not self._sample:
            raise InputError("it has no rows of data")

    def read(
        self, columns: Mapping[str, Sequence[str]]
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The values of each field's columns, by their names, and the index of each row."""
        labels = [*columns.get("episode", ()), *columns.get("task", ())]
        numbers = [key for keys in columns.values() for key in keys if key not in labels]
        self._check_size(numbers)
        values = {key: self._number(key, key in columns.get("step", ())) for key in numbers}
        values |= {key: f"coalesce({self._text(key)}, '')" for key in labels}
        fetched = self._query(", ".join([*values.values(), *self._checks(numbers)])).fetchnumpy()
        *arrays, blank, overflows, comma, point = map(np.asarray, fetched.values())
        rows = np.flatnonzero(~blank)
        rows = rows[rows >= self._skipped]
        if overflows[rows].any():
            raise InputError(
                f"{self.locate(rows[overflows[rows]][0])} has more cells than the header has "
                "names; a value that holds the separator needs quotes"
            )
        if comma[rows].any() and point[rows].any():
            first, other = (self.locate(rows[x[rows]][0]) for x in (comma, point))
            raise InputError(
                f"its numbers have both commas, as in {first}, and points, as in {other}; "
                "save it without separators between thousands"
            )
        read = {key: arrays.pop(0)[rows] for key in values}
        for key, column in read.items():
            if key not in labels and column.dtype == object:
                read[key] = column = self._stack(key, column, rows)
            sound = column != "" if key in labels else np.isfinite(column)
            if not sound.all():
                raise self._bad_cell(key, rows[np.argwhere(~sound)[0, 0]])
        return read, rows

    def locate(self, row: int) -> str:
        """Text counts as a spreadsheet does, from 1 with the header, and Parquet as pandas."""
        return f"row {row + self._is_csv}"

    def _query(self, selection: str, clause: str = "") -> "duckdb.DuckDBPyConnection":
        table = _READ_TEXT if self._is_csv else _READ_PARQUET
        return self._database.execute(f"SELECT {selection} FROM {table} {clause}", self._source)

    def _cell(self, key: str) -> str:
        """A column goes by its position, so that its name never enters a query."""
        return f"#{self._names.index(key) + 1}"

    def _text(self, key: str) -> str:
        return f"trim({self._cell(key)}::VARCHAR)"

    def _is_text(self, key: str) -> bool:
        return self._types[self._names.index(key)] == "VARCHAR"

    def _first(self, key: str) -> object:
        return self._sample[self._names.index(key)]

    def _is_list(self, key: str) -> bool:
        if self._is_text(key):
            # One number in round brackets is how a spreadsheet may show a negative one.
            return bool(re.match(r"\s*(\[|\(.*,\s)", str(self._first(key))))
        return self._types[self._names.index(key)].endswith("]")

    def _number(self, key: str, is_count: bool) -> str:
        """The SQL that makes a cell a number or a list of them, with NaN for anything else."""
        cell = self._cell(key)
        if self._is_list(key):
            if self._is_text(key):  # pandas writes [1, 2], [1. 2.] or [np.float32(1), ...].
                bare = rf"regexp_replace({cell}, 'np\.\w+', '', 'g')"
                cell = rf"regexp_extract_all({bare}, '[^\s,\[\]()]+')"
            for _ in range(self._types[self._names.index(key)].count("[") - 1):
                cell = f"flatten({cell})"
            each = f"lambda x: coalesce(try_cast(x AS FLOAT), {_NAN})"
            return f"coalesce(list_transform({cell}, {each}), [])"
        kind = "DOUBLE" if is_count else "FLOAT"
        if not self._is_text(key):
            return f"coalesce(try_cast({cell} AS {kind}), {_NAN})"
        number = f"try_cast(replace({cell}, ',', '.') AS {kind})"
        return f"coalesce({number}, try_cast(trim({cell}) AS BOOLEAN)::FLOAT, {_NAN})"

    def _checks(self, numbers: Sequence[str]) -> list[str]:
        """Whether a row is blank, is too long, has a decimal comma, and has a decimal point."""

        def joined(cells: Sequence[str]) -> str:
            return f"concat({', '.join([*cells, 'NULL::VARCHAR'])})"

        cells = [f"#{index + 1}" for index in range(len(self._names))]
        named = max(index for index, name in enumerate(self._names) if name) + 1
        written = [self._cell(x) for x in numbers if self._is_text(x) and not self._is_list(x)]
        return [
            f"trim({joined(cells)}) = ''" if self._is_csv else "false",
            f"trim({joined(cells[named:])}) != ''",
            *(f"contains({joined(written)}, '{mark}')" for mark in ",."),
        ]

    def _check_size(self, numbers: Sequence[str]) -> None:
        if not self._is_csv:
            [(rows,)] = self._query("count(*)").fetchall()
            width = sum(np.asarray(self._first(key), object).size for key in numbers)
            check_size(4 * rows * width / 2**30, f"it has {rows} rows of {width} numbers")

    def _stack(self, key: str, lists: np.ndarray, rows: np.ndarray) -> np.ndarray:
        lengths = np.fromiter(map(len, lists), int, len(lists))
        if (odd := lengths != lengths[0]).any():
            raise InputError(
                f"{key} has {lengths[odd][0]} numbers in {self.locate(rows[odd][0])}, "
                f"but {lengths[0]} in {self.locate(rows[0])}"
            )
        return np.concatenate(list(lists)).reshape(len(lists), lengths[0])

    def _bad_cell(self, key: str, row: int) -> InputError:
        [(text,)] = self._query(self._text(key), f"LIMIT 1 OFFSET {row}").fetchall()
        if text:
            return InputError(f"{key} is {text[:60]!r} in {self.locate(row)}, not a finite number")
        return InputError(
            f"{key} is empty in {self.locate(row)}; fill it in, or delete the row if it is no "
            "whole step, as where it holds only an episode's final observation"
        )


def _as_utf8(path: Path, copy: Path) -> Path:
    """Spreadsheets also write UTF-16, code pages and other line ends, which DuckDB refuses."""
    check_size(path.stat().st_size / 2**30, "it is text")
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    with (
        path.open(encoding=encoding, errors="backslashreplace") as text,
        copy.open("w", encoding="utf-8") as out,
    ):
        shutil.copyfileobj(text, out)
    return copy
