"""A table in text: its header, which tells its separator, and its rows as DuckDB takes them."""

import bz2
import contextlib
import csv
import gzip
import itertools
import json
import lzma
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from costa_jax.datasets.fields import check_size
from costa_jax.errors import InputError

COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = "\t;|,"
_TOP = 100  # Lines, among which the header must be.


class Header(NamedTuple):
    names: list[str]
    separator: str
    lines: int  # The lines up to its end, with any title above it.
    rows: int  # That count in a spreadsheet's rows, without empty ones.
    widest: int  # The most cells of a row near the top.


def copy_rows(
    path: Path, copy: Path, is_header: Callable[[list[str]], bool], separator: str | None
) -> Header:
    """Copy a table as plain UTF-8, since DuckDB refuses UTF-16, code pages and some line ends.

    In the copy, the title and the header are rows of empty cells.
    """
    check_size(path.stat().st_size / 2**30, "it is text")
    opener = COMPRESSIONS.get(path.suffix.lower(), open)
    with opener(path, "rb") as file:
        encoding = json.detect_encoding(file.read(4))
    with (
        opener(path, "rt", encoding=encoding, errors="backslashreplace") as text,
        copy.open("w", encoding="utf-8") as out,
    ):
        top = list(itertools.islice(iter(lambda: text.readline(2**24), ""), _TOP))
        header = _find_header(top, is_header, separator)
        out.write(f"{header.separator}\n" * header.rows)
        blocks = iter(lambda: text.read(2**20) + text.readline(2**24), "")
        for block in itertools.chain(["".join(top[header.lines :])], blocks):
            out.write(_single_spaced(block) if header.separator == " " else block)
            check_size(out.tell() / 2**30, "it is text")
    return header


def _single_spaced(text: str) -> str:
    """Spaces may line the columns up, and `numpy.savetxt` starts its header with `#`."""
    return "".join(" ".join(line.lstrip("#").split()) + "\n" for line in text.splitlines())


def _find_header(
    lines: Sequence[str], is_header: Callable[[list[str]], bool], separator: str | None
) -> Header:
    """The first row that has the fields' names. Spaces are tried last, since names hold them."""
    for candidates in [separator] if separator else [_SEPARATORS, " "]:
        found: list[Header] = []
        for candidate in candidates:
            above = min((header.lines for header in found), default=_TOP)
            headers = _headers(lines, candidate)
            early = (x for x in headers if x.lines <= above and len(x.names) > 1)
            fitting = (header for header in early if is_header(header.names))
            found += fitting if candidate == " " else itertools.islice(fitting, 1)
        if found:
            return max(found, key=lambda header: len(header.names))
    firsts = [x for each in separator or f"{_SEPARATORS} " for x in _headers(lines, each)[:1]]
    if not firsts:
        raise InputError("it has no rows of data")
    return max(firsts, key=lambda header: len(header.names))


def _headers(lines: Sequence[str], separator: str) -> list[Header]:
    """Each row as a candidate for the header."""
    if separator == " ":
        lines = [_single_spaced(line) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows: list[tuple[list[str], int]] = []
    with contextlib.suppress(csv.Error):  # With the wrong separator, a cell can be too long.
        rows.extend((cells, reader.line_num) for cells in reader if cells)
    widths = [len(cells) for cells, _ in rows]
    headers = []
    for index, (cells, end) in enumerate(rows):
        # R quotes its header, and gives the column of its rows' names none.
        is_r = lines[end - 1].startswith('"') and set(widths[index + 1 :]) == {len(cells) + 1}
        names = [""] * is_r + [cell.strip() for cell in cells]
        names[0] = names[0].lstrip("# ")
        headers.append(Header(names, separator, end, index + 1, max(widths[index:])))
    return headers
