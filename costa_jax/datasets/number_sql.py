"""How a cell's text spells a number or a time, in DuckDB's SQL. What it cannot read is NULL."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from costa_jax.errors import InputError

NAN = "'nan'::DOUBLE"
_DATES = [
    day + time
    for day in ("%d.%m.%Y", "%b %d %Y", "%b %d, %Y", "%d %b %Y", "%d-%b-%Y")
    for time in ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f")
]
DECIMAL_MARKS = {".": ",", ",": "."}  # Each decimal mark, and its thousands separator.


def number_sql(cell: str, decimal: str | None) -> str:
    """SQL for a number. Without a `decimal` mark either is one, and none separates thousands."""
    bare = cell
    if decimal:
        between = DECIMAL_MARKS[decimal]
        grouped = rf"'\s*[-+]?{_thousands(between)}([{decimal}]\d*)?\s*'"
        bare = (
            f"CASE WHEN NOT contains({cell}, '{between}') THEN {cell} "
            f"WHEN regexp_full_match({cell}, {grouped}) THEN replace({cell}, '{between}', '') END"
        )
    number = f"try_cast(replace({bare}, ',', '.') AS DOUBLE)"
    return f"coalesce({number}, try_cast(trim({cell}) AS BOOLEAN)::DOUBLE)"


def list_sql(cell: str, example: str, decimal: str | None) -> str:
    """The texts of a list's numbers. pandas writes [1, 2], [1. 2.] or [np.float32(1), ...]."""
    if decimal == ",":
        cell = rf"replace(regexp_replace({cell}, ',(\d)', '.\1', 'g'), ';', ' ')"
    elif not decimal and re.search(r"\d,\d", example) and re.search(r"\d,?[\s;]+-?\d", example):
        raise InputError(f"{example[:60]} may have decimal commas; if so, give --decimal ,")
    return rf"regexp_extract_all(regexp_replace({cell}, 'np\.\w+', '', 'g'), '[^\s,\[\]()]+')"


def clock_sql(cell: str, number: str) -> str:
    """SQL for a time in seconds. Of an ambiguous date, as 01/02/2024, it reads only the time."""
    text = f"trim({cell}::VARCHAR)"
    of_day = rf"regexp_extract(replace({text}, ',', '.'), '\d+:\d+(:\d+(\.\d+)?)?')"
    dated = f"epoch(try_cast({text} AS TIMESTAMPTZ))"
    local = f"epoch(try_strptime({text}, {_DATES}))"
    return f"coalesce({number}, {dated}, {local}, epoch(try_cast({of_day} AS INTERVAL)))"


def check_decimal_mark(
    first_rows: Mapping[str, int | np.integer],
    separator: str,
    written: str,
    query: Callable[..., Any],
) -> None:
    """Refuse a table whose numbers have two readings. `first_rows` are where each mark is."""
    advice = "say which mark is the decimal one, with --decimal . or --decimal ,"
    if len(first_rows) == 2:
        raise InputError(
            f"its numbers have both commas, as in row {first_rows[',']}, and points, as in row "
            f"{first_rows['.']}; {advice}"
        )
    for mark, row in first_rows.items():
        if mark == "." and separator in ", ":
            return
        grouped = rf"'\b{_thousands(mark)}\b'"
        if not query(
            "1", f"WHERE contains(regexp_replace({written}, {grouped}, '', 'g'), '{mark}') LIMIT 1"
        ).fetchall():
            [(text,)] = query(
                f"regexp_extract({written}, {grouped})", f"LIMIT 1 OFFSET {row - 1}"
            ).fetchall()
            raise InputError(f"{text} in row {row} may be thousands or a fraction; {advice}")


def _thousands(mark: str) -> str:
    return rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+"
