"""The arrays of any dataset file: which make each field, and whether their headers are sound."""

import lzma
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from costa_jax.datasets.ends import MARKS
from costa_jax.datasets.expected import LABELS
from costa_jax.datasets.expected import Expected as Expected
from costa_jax.datasets.limit import MOST_COSTS
from costa_jax.datasets.names import (
    DSRL_NAMES,
    VECTORS,
    cost_name,
    find_columns,
    flag_of,
    fold,
    listed,
    short_name,
)
from costa_jax.errors import InputError

IDS = ("episode", "robot", "task")  # These can be text.
CLOCKS = ("step", "time")
MOST_ENTRIES = 2**16  # The most entries of an action, or of an observation that is no picture.
MOST_GIB = 16  # The largest dataset, as float32, or as uint8 for pictures.
# What NumPy and h5py raise on a damaged file.
DAMAGE = (
    OSError,
    RuntimeError,
    ValueError,
    TypeError,
    KeyError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


class Field(NamedTuple):
    """An array of which only the header has been read."""

    name: str  # As its file calls it.
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]
    locate: Callable[[int], str] = "row {}".format
    pieces: tuple["Field", ...] = ()  # The arrays that it joins.
    names: tuple[str, ...] = ()  # The names of a row's entries, if the file has any.

    @classmethod
    def of(cls, name: str, array: np.ndarray) -> "Field":
        return cls(name, array.shape, array.dtype, lambda: array)

    @classmethod
    def side_by_side(cls, fields: Sequence["Field"]) -> "Field":
        """One field whose rows are those of several, flattened."""
        first = fields[0]
        if len(fields) == 1:
            return first._replace(pieces=(first,))
        for field in fields:
            check_numbers(field)
            check_rows(field, first)
            if field.is_picture:
                raise InputError(
                    f"{field.name} holds pictures, which cannot join a vector; "
                    "choose among the entries with --obs-columns, or a companion's --obs-key"
                )
        rows = first.shape[0]

        def read() -> np.ndarray:
            return np.hstack([field.read().reshape(rows, -1) for field in fields])

        name = f"{first.name} to {fields[-1].name}"
        shape = rows, sum(field.width for field in fields)
        return cls(name, shape, np.dtype("f"), read, first.locate, tuple(fields))

    @property
    def parts(self) -> list[str]:
        return [piece.name for piece in self.pieces]

    @property
    def entries(self) -> list[str]:
        """A name for each number of a row."""
        if self.names:
            return list(self.names)
        if self.pieces:
            return [name for piece in self.pieces for name in piece.entries]
        name = short_name(self.name)
        return [name] if self.width == 1 else [f"{name}[{x}]" for x in range(self.width)]

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def is_picture(self) -> bool:
        return self.dtype == np.uint8 and len(self.shape) == 4


class Source(NamedTuple):
    """An open file, or a folder of tables."""

    fields: dict[str, Field]
    keys: Sequence[str]  # The names of all its columns or arrays.
    open: Callable[[str], Field]
    provenance: Mapping[str, Any] = MappingProxyType({})
    is_ours: bool = False  # This package wrote it, so it must open without repairs.


def select_columns(
    keys: Sequence[str], expected: Expected, has_costs: bool = False
) -> dict[str, list[str]]:
    """The file's keys for each wanted field. With `has_costs`, costs are supplied separately."""
    found = find_columns(keys, expected.columns, expected.cost_names or ())
    needed = ["obs", "action", *(x for x in expected.labels if x != "cost" or not has_costs)]
    for field in needed:
        if field not in found:
            name = DSRL_NAMES[field] if "observations" in keys else field
            advice = ", or compute it with --functions FILE.py" * (field in LABELS)
            advice += ", or supply one per row with --costs FILE.npy" * (field == "cost")
            raise InputError(
                f"missing field {name}, among {listed(keys) or 'none'}; "
                f"name it with {flag_of(field)}{advice}"
            )
    return {field: x for field, x in found.items() if field in needed or field not in LABELS}


def select_fields(
    keys: Sequence[str],
    open_field: Callable[[str], Field],
    expected: Expected,
    costs: Field | None = None,
) -> dict[str, Field]:
    """The fields of a file of arrays. `costs` replaces its own."""
    found = select_columns(keys, expected, costs is not None)
    fields = {}
    for field, names in found.items():
        with dispensable(field):
            fields[field] = Field.side_by_side([open_field(key) for key in names])
    for field in fields.keys() & {*IDS, *CLOCKS, "first"} - expected.columns.keys():
        own = fields[field]
        is_numeric = field in IDS or own.dtype.kind in "biufMm"
        if own.shape[:1] != fields["obs"].shape[:1] or own.width != 1 or not is_numeric:
            del fields[field]  # A column with a usual name but the wrong form means something else.
    return fields if costs is None else fields | {"cost": costs}


@contextmanager
def dispensable(field: str) -> Iterator[None]:
    """Add to an error in an optional column the advice of how to leave that column out."""
    try:
        yield
    except InputError as error:
        if field not in (*CLOCKS, "robot", "task"):
            raise
        raise InputError(f"{error}; to do without it, give {flag_of(field)} none") from error


def check_size(gib: float, cause: str) -> None:
    if gib > MOST_GIB:
        raise InputError(f"{cause}, which makes {gib:,.0f} GiB in all; the limit is {MOST_GIB} GiB")


def cost_names(cost: Field, expected: Expected) -> list[str]:
    """The names of several costs, in the file's order. Unnamed columns get their numbers."""
    if cost.width > MOST_COSTS:
        raise InputError(f"{cost.name} has shape {cost.shape}, but the most costs is {MOST_COSTS}")
    names = [cost_name(part) for part in cost.names or cost.parts]
    if len(names) != cost.width:
        names = [str(column) for column in range(cost.width)]
    if expected.renamed_costs and len(expected.renamed_costs) != len(names):
        raise InputError(f"--cost-names must give {len(names)}, for {listed(cost.parts or names)}")
    names = list(expected.renamed_costs or names) if len(names) > 1 else []
    if len(set(names)) < len(names) or any(not x.strip() or set(x) & set(",=") for x in names):
        raise InputError(
            f"its costs' names, {listed(names)}, must differ and hold no comma or equals sign; "
            "give others with --cost-names"
        )
    if expected.cost_names is None:
        return names
    spelling = {fold(name): name for name in expected.cost_names}
    names = [x if x in expected.cost_names else spelling.get(fold(x), x) for x in names]
    if sorted(names) != sorted(expected.cost_names):
        own, needed = (
            f"the costs {listed(x)}" if x else "one cost" for x in (names, expected.cost_names)
        )
        raise InputError(
            f"it has {own}, but must have {needed}; import it with --cost-columns or --cost-names"
        )
    return names


def check_headers(fields: Mapping[str, Field], expected: Expected, cost_count: int) -> None:
    def bytes_of(field: Field) -> int:
        each = field.dtype.itemsize if field.is_picture or field.dtype.kind in "SUV" else 4
        return math.prod(field.shape) * each

    size = sum(map(bytes_of, fields.values()))
    largest = max(fields.values(), key=lambda field: math.prod(field.shape))
    check_size(size / 2**30, f"{largest.name} has shape {largest.shape}")
    obs = fields["obs"]
    obs_size = expected.obs_size or max(obs.shape[1:], default=1)
    widths = {"obs": obs_size, "next_obs": obs_size, "action": expected.action_size}
    widths |= {"cost": cost_count, "episode": None}
    for name, field in fields.items():
        if name not in IDS and not (name in CLOCKS and field.dtype.kind in "Mm"):
            check_numbers(field)
        longest = max(field.shape[1:], default=1)
        width = widths.get(name, 1) or longest
        if name in ("obs", "next_obs") and expected.takes_pictures and len(obs.shape) == 4:
            if not field.is_picture or field.shape[1:] != obs.shape[1:]:
                raise InputError(
                    f"{field.name} is {field.dtype} of shape {field.shape}, "
                    f"but as pictures must be uint8 of shape {obs.shape}"
                )
        elif field.is_picture and longest != field.width:
            raise InputError(f"{field.name} holds pictures, which only the companion methods take")
        elif not field.shape or (longest, field.width) != (width, width):
            needed = f"(N, {width})" if name in VECTORS else "(N,)"
            raise InputError(f"{field.name} has shape {field.shape}, but must have {needed}")
        elif field.width > MOST_ENTRIES:
            raise InputError(
                f"{field.name} has shape {field.shape}, but the most entries is {MOST_ENTRIES:,}"
            )
        check_rows(field, obs)
    _check_marks(fields, expected)


def check_numbers(field: Field) -> None:
    if field.dtype.kind not in "biuf":
        raise InputError(f"{field.name} holds {field.dtype} values, not numbers")
    if 0 in field.shape:
        raise InputError(f"{field.name} is empty")


def check_rows(field: Field, other: Field) -> None:
    if not field.shape:
        raise InputError(f"{field.name} is one number, but must have one per row")
    if (rows := field.shape[0]) != other.shape[0]:
        raise InputError(
            f"{field.name} has {rows} rows, but {other.name} has {other.shape[0]}, "
            f"so row {min(rows, other.shape[0])} is in only one of them"
        )


def _check_marks(fields: Mapping[str, Field], expected: Expected) -> None:
    if expected.horizon or fields.keys() & {*MARKS, "file"} - {"terminated"}:
        return
    if "next_obs" in fields and not expected.needs_episodes:
        return
    if "terminated" in fields:
        raise InputError(
            "missing field timeouts, so episodes that ran out of time would be joined; import it "
            f"with --horizon N, or --done-column {fields['terminated'].name} if that marks all ends"
        )
    raise InputError(
        "nothing marks where its episodes end; it needs `episode` numbers or `done` flags, one per "
        "row, or import it with --episode-columns, --done-column, --step-column or --horizon N"
    )
