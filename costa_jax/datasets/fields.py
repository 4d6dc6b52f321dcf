"""Checking the arrays of any dataset file, and making transitions of them."""

import math
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from costa_jax.datasets.ends import FLAGS, MARKS, episode_ends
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
)
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError, first_line

MOST_GIB = 16  # Of one dataset, as float32, or uint8 for pictures.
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
)


class Field(NamedTuple):
    """An array of which only the header has been read."""

    name: str  # As its file calls it.
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]
    locate: Callable[[int], str] = "row {}".format
    parts: tuple[str, ...] = ()  # The names of the arrays that it joins.

    @classmethod
    def of(cls, name: str, array: np.ndarray) -> "Field":
        return cls(name, array.shape, array.dtype, lambda: array)

    @classmethod
    def side_by_side(cls, fields: Sequence["Field"]) -> "Field":
        """One field whose rows are those of several, flattened."""
        first = fields[0]
        parts = tuple(field.name for field in fields)
        if len(fields) == 1:
            return first._replace(parts=parts)
        for field in fields:
            _check_numbers(field)
            _check_rows(field, first)
            if field.is_picture:
                raise InputError(
                    f"{field.name} holds pictures, which cannot join a vector; "
                    "choose among the entries with --obs-columns, or a companion's --obs-key"
                )
        rows = first.shape[0]
        stops = np.cumsum([field.width for field in fields])

        def read() -> np.ndarray:
            joined = np.empty((rows, stops[-1]), np.float32)
            for field, stop in zip(fields, stops, strict=True):
                joined[:, stop - field.width : stop] = field.read().reshape(rows, -1)
            return joined

        name = f"{parts[0]} to {parts[-1]}"
        return cls(name, (rows, int(stops[-1])), np.dtype("f"), read, first.locate, parts)

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def is_picture(self) -> bool:
        return self.dtype == np.uint8 and len(self.shape) == 4


def select_columns(
    keys: Sequence[str], expected: Expected, has_costs: bool = False
) -> dict[str, list[str]]:
    """The keys of each field that is wanted. With `has_costs`, those come from elsewhere."""
    found = find_columns(keys, expected.columns, expected.cost_names or ())
    needed = ["obs", "action", *(x for x in expected.labels if x != "cost" or not has_costs)]
    for field in needed:
        if field not in found:
            name = DSRL_NAMES[field] if "observations" in keys else field
            advice = ", or supply one per row with --costs FILE.npy" * (field == "cost")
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
    if only_tables := expected.columns.keys() & {"step", "task"}:
        raise InputError(f"{flag_of(min(only_tables))} is for tables alone")
    found = select_columns(keys, expected, costs is not None)
    fields = {
        field: Field.side_by_side([open_field(key) for key in names])
        for field, names in found.items()
        if field not in ("step", "task")
    }
    for field in fields.keys() & {"episode", "first"} - expected.columns.keys():
        if fields[field].shape[:1] != fields["obs"].shape[:1]:  # Then it means something else.
            del fields[field]
    return fields if costs is None else fields | {"cost": costs}


def read_steps(
    fields: Mapping[str, Field], expected: Expected
) -> tuple[Transition, dict[str, Any]]:
    """The steps, and what their provenance must say of them.

    Every header is checked before anything is read, and then one field is read at a time.
    """
    names = _cost_names(fields["cost"], expected) if "cost" in fields else []
    _check_headers(fields, expected, len(names) or 1)
    _check_marks(fields, expected)
    marks = {name: _read_mark(name, fields[name]) for name in MARKS if name in fields}
    vectors = (*VECTORS, *["cost"] * bool(names))
    columns = {x: _read(fields[x], x in vectors) for x in fields if x not in MARKS}
    if "cost" in fields:
        _require(fields["cost"], columns["cost"] >= 0, "is negative")
    if names:
        columns["cost"] = columns["cost"].take(np.argsort(names), axis=1)
    rows = len(columns["obs"])
    for label in LABELS:
        columns.setdefault(label, np.zeros(rows, np.float32))
    terminated, truncated = episode_ends(marks, rows, expected.horizon, fields["obs"].locate)
    if "next_obs" not in columns:
        columns["next_obs"] = _following(columns["obs"], terminated | truncated)
    steps = Transition(**columns, terminated=terminated, truncated=truncated)
    return steps, {"cost_names": sorted(names)} if names else {}


def check_size(gib: float, cause: str) -> None:
    if gib > MOST_GIB:
        raise InputError(f"{cause}, which makes {gib:,.0f} GiB in all; the limit is {MOST_GIB} GiB")


def _cost_names(cost: Field, expected: Expected) -> list[str]:
    """Those of several costs, in the file's order. Columns without names go by their numbers."""
    if cost.width > MOST_COSTS:
        raise InputError(f"{cost.name} has shape {cost.shape}, but the most costs is {MOST_COSTS}")
    names = [cost_name(part) for part in cost.parts]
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


def _check_headers(fields: Mapping[str, Field], expected: Expected, cost_count: int) -> None:
    size = sum(math.prod(x.shape) * (1 if x.is_picture else 4) for x in fields.values())
    largest = max(fields.values(), key=lambda field: math.prod(field.shape))
    check_size(size / 2**30, f"{largest.name} has shape {largest.shape}")
    obs = fields["obs"]
    obs_size = expected.obs_size or max(obs.shape[1:], default=1)
    widths = {"obs": obs_size, "next_obs": obs_size, "action": expected.action_size}
    widths |= {"cost": cost_count, "episode": None}
    for name, field in fields.items():
        if name != "episode":
            _check_numbers(field)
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
        _check_rows(field, obs)


def _check_numbers(field: Field) -> None:
    if field.dtype.kind not in "biuf":
        raise InputError(f"{field.name} holds {field.dtype} values, not numbers")
    if 0 in field.shape:
        raise InputError(f"{field.name} is empty")


def _check_rows(field: Field, other: Field) -> None:
    if not field.shape:
        raise InputError(f"{field.name} is one number, but must have one per row")
    if (rows := field.shape[0]) != other.shape[0]:
        raise InputError(
            f"{field.name} has {rows} rows, but {other.name} has {other.shape[0]}, "
            f"so row {min(rows, other.shape[0])} is in only one of them"
        )


def _check_marks(fields: Mapping[str, Field], expected: Expected) -> None:
    if expected.horizon or fields.keys() & set(MARKS) - {"terminated"}:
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
        "row, or import it with --episode-columns, --done-column or --horizon N"
    )


def _read_mark(name: str, field: Field) -> np.ndarray:
    if name not in FLAGS:  # Counts can be too large for float32, and episodes can have names.
        column = field.read().reshape(field.shape[0], -1)
        _require(field, column == column, "is not finite")
        return (
            np.unique(column, axis=0, return_inverse=True)[1] if field.width > 1 else column[:, 0]
        )
    column = _read(field, False)
    if (odd := (column != 0) & (column != 1)).any():
        raise InputError(
            f"{field.name} is {column[odd][0]:g} in {field.locate(int(odd.argmax()))}, but a flag "
            f"is 0 or 1; if it numbers the episodes, give --episode-columns {field.name}"
        )
    return column == 1


def _read(field: Field, is_vector: bool) -> np.ndarray:
    try:
        if field.is_picture:
            return field.read()
        with np.errstate(over="ignore"):
            column = field.read().astype(np.float32, copy=False)
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"{field.name} is damaged or cut short ({first_line(error)})") from error
    column = column.reshape(field.shape[0], *[-1] * is_vector)
    _require(field, np.isfinite(column), "is not finite")
    return column


def _require(field: Field, holds: np.ndarray, fault: str) -> None:
    if not holds.all():
        row, *column = np.unravel_index(holds.argmin(), holds.shape)
        name = field.parts[column[0]] if column and len(field.parts) == field.width else field.name
        raise InputError(f"{name} {fault} in {field.locate(int(row))}")


def _following(obs: np.ndarray, done: np.ndarray) -> np.ndarray:
    """An episode's final observation was not logged, so its last one stands in."""
    return obs[np.arange(len(obs)) + ~done]
