"""The cells of one table as numbers. DuckDB parses the file."""

import glob
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from costa_jax.datasets.fields import check_size
from costa_jax.datasets.layout import is_far_from_zero
from costa_jax.datasets.number_sql import NAN, check_decimal_mark, clock_sql, list_sql, number_sql
from costa_jax.datasets.text import Header
from costa_jax.errors import InputError

if TYPE_CHECKING:
    import duckdb

# A `number` is float32 unless that loses digits. An `id` is a hash, and a `name` is never empty.
Kind = Literal["number", "exact", "clock", "id", "name", "text", "truth"]
_READ_TEXT = """read_csv(
    $path, auto_detect = false, header = false, delim = $delimiter, columns = $columns,
    null_padding = true, comment = '', quote = '"', escape = '"', parallel = false,
    hive_partitioning = false
)"""
_READ_PARQUET = "read_parquet($path, hive_partitioning = false)"
_PASSES = 4  # A large file is read in this many, so that only some columns are float64 at a time.


class Cells:
    """A Parquet file, or else text with its `header`."""

    def __init__(
        self,
        database: "duckdb.DuckDBPyConnection",
        path: Path,
        header: Header | None,
        decimal: str | None,
    ) -> None:
        self._database = database
        self._header = header
        self._decimal = decimal
        self._passes = _PASSES if path.stat().st_size > 2**24 else 1
        self._source: dict[str, object] = {"path": glob.escape(str(path.absolute()))}
        if header:
            count = max(header.widest, len(header.names)) + 1
            columns = {f"column{index}": "VARCHAR" for index in range(count)}
            self._source |= {"delimiter": header.separator, "columns": columns}
        self._width = count if header else 0
        top = self._query("*", f"WHERE NOT {self._blank} LIMIT 1")
        self._types = [str(column[1]) for column in top.description]
        names = header.names if header else [column[0] for column in top.description]
        self.keys = [name for name in names if name]
        self._places = {name: place for place, name in reversed(list(enumerate(names))) if name}
        if (sample := top.fetchone()) is None:
            raise InputError("it has no rows of data")
        self._sample = sample

    def read(self, kinds: Mapping[str, Kind]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The values of some columns, and each row's number, as an error gives it.

        A clock's cell that is no time is NaN. Any other cell that cannot be read is refused.
        """
        numbers = [key for key, kind in kinds.items() if kind in ("number", "exact")]
        lists = [key for key in numbers if self._is_list(key)]
        rows = self._rows(numbers, [key for key in numbers if key not in lists])
        read = {key: self._list(key, rows, kinds[key]) for key in lists}
        scalars = [key for key in kinds if key not in lists]
        for keys in filter(None, (scalars[x :: self._passes] for x in range(self._passes))):
            fetched = self._fetch([self._value(key, kinds[key]) for key in keys])
            read |= {key: self._checked(key, fetched.pop(0), rows, kinds[key]) for key in keys}
        return read, rows

    def kind_of(self, key: str) -> Kind:
        """What a column holds, by its first cell that is not empty."""
        if self._is_list(key):
            return "exact"
        text = self._value(key, "text")
        tests = [f"lower({text}) IN ('true', 'false')"]
        tests += [f"NOT isnan({self._value(key, kind)})" for kind in ("exact", "clock")]
        tests.append(f"lower({text}) IN ('nan', 'na', 'n/a', 'null')")
        found = (
            self._query(", ".join(tests), f"WHERE {text} != '' LIMIT 1").fetchone() or [False] * 4
        )
        kinds: list[Kind] = ["truth", "exact", "clock", "exact"]
        return next((kind for kind, fits in zip(kinds, found, strict=True) if fits), "text")

    @property
    def _blank(self) -> str:
        # The first cell usually settles it, and joining a row's cells is slow.
        whole = f"trim({self._joined(range(self._width))}) = ''"
        return f"if(ascii(#1) BETWEEN 33 AND 126, false, {whole})" if self._header else "false"

    def _joined(self, places: Sequence[int]) -> str:
        """A column goes by its position, so that its name never enters a query."""
        return f"concat_ws(' ', {''.join(f'#{place + 1}, ' for place in places)}NULL::VARCHAR)"

    def _query(self, selection: str, clause: str = "") -> "duckdb.DuckDBPyConnection":
        table = _READ_TEXT if self._header else _READ_PARQUET
        return self._database.execute(f"SELECT {selection} FROM {table} {clause}", self._source)

    def _fetch(self, values: Sequence[str], is_all: bool = False) -> list[np.ndarray]:
        selection = ", ".join(f"{value} AS v{index}" for index, value in enumerate(values))
        fetched = self._query(selection, "" if is_all else f"WHERE NOT {self._blank}").fetchnumpy()
        return [np.asarray(column) for column in fetched.values()]

    def _rows(self, numbers: Sequence[str], scalars: Sequence[str]) -> np.ndarray:
        """Each row's number in messages: from 1 with the header in text, and from 0 in Parquet."""
        if not self._header:
            [(count,)] = self._query("count(*)").fetchall()
            width = sum(np.asarray(self._sample[self._places[x]], object).size for x in numbers)
            check_size(4 * count * width / 2**30, f"it has {count} rows of {width} numbers")
            return np.arange(count)
        beyond = self._joined(range(max(self._places.values()) + 1, self._width))
        written = self._joined([self._places[key] for key in scalars])
        marks = [f"contains({written}, '{mark}')" for mark in ",."]
        blank, is_long, *has = self._fetch([self._blank, f"trim({beyond}) != ''", *marks], True)
        if is_long.any():
            raise InputError(
                f"row {is_long.argmax() + 1} has more cells than the header has names; "
                "a value that holds the separator needs quotes"
            )
        if self._decimal is None:
            first = {x: rows.argmax() + 1 for x, rows in zip(",.", has, strict=True) if rows.any()}
            check_decimal_mark(first, self._header.separator, written, self._query)
        return np.flatnonzero(~blank) + 1

    def _is_text(self, key: str) -> bool:
        return self._types[self._places[key]] == "VARCHAR"

    def _is_list(self, key: str) -> bool:
        if self._is_text(key):
            # One number in round brackets is how a spreadsheet may show a negative one.
            return bool(re.match(r"\s*(\[|\(.*,\s)", str(self._sample[self._places[key]])))
        return self._types[self._places[key]].endswith("]")

    def _value(self, key: str, kind: Kind) -> str:
        cell = f"#{self._places[key] + 1}"
        text = f"coalesce(trim({cell}::VARCHAR), '')"
        if kind == "text":
            return text
        if kind in ("id", "name"):
            text = rf"regexp_replace({text}, '^(\d+)\.0+$', '\1')"  # pandas may write 1 as 1.0.
            return text if kind == "name" else f"if({text} = '', 0, hash({text}))"
        number = number_sql(cell, self._decimal) if self._is_text(key) else f"try({cell}::DOUBLE)"
        return f"coalesce({clock_sql(cell, number) if kind == 'clock' else number}, {NAN})"

    def _list(self, key: str, rows: np.ndarray, kind: Kind) -> np.ndarray:
        cell = f"#{self._places[key] + 1}"
        if self._is_text(key):
            cell = list_sql(cell, str(self._sample[self._places[key]]), self._decimal)
        for _ in range(self._types[self._places[key]].count("[") - 1):
            cell = f"flatten({cell})"
        [lengths] = self._fetch([f"coalesce(len({cell}), 0)"])
        if (odd := lengths != lengths[0]).any():
            raise InputError(
                f"{key} has {lengths[odd][0]} numbers in row {rows[odd][0]}, "
                f"but {lengths[0]} in row {rows[0]}"
            )
        is_single = "FLOAT" in self._types[self._places[key]]
        each = f"coalesce(try_cast(x AS DOUBLE), {NAN}){'::FLOAT' * is_single}"
        [flat] = self._fetch([f"unnest(list_transform({cell}, lambda x: {each}))"])
        return self._checked(key, flat.reshape(len(rows), lengths[0]), rows, kind)

    def _checked(self, key: str, values: np.ndarray, rows: np.ndarray, kind: Kind) -> np.ndarray:
        sound: Any = values != {"id": 0, "name": ""}.get(kind)
        if kind in ("number", "exact", "truth"):
            sound = abs(values) <= np.finfo(np.float32).max
        if not sound.all():
            raise self.bad_cell(key, rows[np.argwhere(~sound)[0, 0]])
        if kind == "truth":
            return values != 0
        is_blurred = kind != "number" or not values.size or is_far_from_zero(values).any()
        return values if is_blurred else values.astype(np.float32, copy=False)

    def bad_cell(self, key: str, row: int) -> InputError:
        place = f"LIMIT 1 OFFSET {row - bool(self._header)}"
        [(text,)] = self._query(self._value(key, "name"), place).fetchall()
        if text:
            return InputError(f"{key} is {text[:60]!r} in row {row}, not a finite number")
        return InputError(
            f"{key} is empty in row {row}; fill it in, or delete the row if it is no whole step, "
            "as where it holds only an episode's final observation"
        )
