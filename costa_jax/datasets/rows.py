"""A file's rows as arrays, before anything is made of their order."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from costa_jax.datasets.ends import FLAGS, episode_ends
from costa_jax.datasets.expected import Expected
from costa_jax.datasets.fields import (
    CLOCKS,
    DAMAGE,
    IDS,
    Field,
    Source,
    check_headers,
    cost_names,
    dispensable,
)
from costa_jax.datasets.layout import Layout, find_origin
from costa_jax.datasets.names import NAMES, fold, matching, short_name
from costa_jax.errors import InputError, first_line

_MARKS = (*FLAGS, *IDS, *CLOCKS, "file")


@dataclass
class Rows:
    arrays: dict[str, np.ndarray]  # By field.
    places: np.ndarray  # Where each row is in the file.
    source: Source
    layout: Layout
    obs_order: np.ndarray  # Where each entry of the observation is in the file.
    cost_names: list[str]
    repairs: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.places)

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    def locate(self, row: int | np.integer) -> str:
        return self.source.fields["obs"].locate(int(self.places[row]))

    def called(self, name: str) -> str:
        """A field's name in the file."""
        return self.source.fields[name].name

    def keep(self, rows: np.ndarray) -> None:
        """Keep only these rows, in this order. One array is copied at a time, to save memory."""
        self.places = self.places[rows]
        for name, array in self.arrays.items():
            self.arrays[name] = array[rows]

    def changes(self, name: str) -> np.ndarray:
        """The rows after which a field has another value. A missing field has none."""
        if name not in self:
            return np.zeros(len(self), bool)
        return np.append(self[name][1:] != self[name][:-1], False)

    def flagged(self) -> np.ndarray:
        """The rows that a flag calls an episode's last."""
        flags = [self[name] for name in ("terminated", "truncated", "done") if name in self]
        return np.any([np.zeros(len(self), bool), *flags], axis=0)

    def breaks(self) -> np.ndarray:
        """The rows after which any mark says that something else begins."""
        restarts = np.append(np.diff(self["step"]) <= 0, True) if "step" in self else False
        changes = [self.changes(name) for name in ("episode", "robot", "file")]
        breaks = np.any([self.flagged(), *changes], axis=0) | restarts
        breaks[-1] = True
        return breaks

    def ends(self, horizon: int | None) -> tuple[np.ndarray, np.ndarray]:
        """Which rows are terminated, and which truncated."""
        return episode_ends(self.arrays, len(self), horizon, self.locate)

    def equal(self, name: str, rows: np.ndarray, other: str, others: np.ndarray) -> np.ndarray:
        """Whether field `name` in `rows` equals field `other` in `others`, compared in pieces."""
        return in_pieces(
            lambda x, y: (self[name][x] == self[other][y]).reshape(len(x), -1).all(axis=1),
            rows,
            others,
        ).astype(bool)


def in_pieces(function: Callable[..., np.ndarray], *rows: np.ndarray) -> np.ndarray:
    size = 2**13
    starts = range(0, len(rows[0]), size)
    return np.concatenate([[], *(function(*(x[at : at + size] for x in rows)) for at in starts)])


def numbered(*labels: np.ndarray) -> np.ndarray:
    """A number for each row's labels, in the order in which they first appear."""
    changes = np.any([x[1:] != x[:-1] for x in labels], axis=0)
    starts = np.flatnonzero(np.append(True, changes))
    seen: dict[tuple[Hashable, ...], int] = {}
    heads = zip(*(x[starts].tolist() for x in labels), strict=True)
    numbers = np.fromiter((seen.setdefault(x, len(seen)) for x in heads), np.int32, len(starts))
    return numbers.repeat(np.diff(starts, append=len(labels[0])))


def read_rows(source: Source, expected: Expected) -> Rows:
    """Every header is checked before anything is read, and then one field is read at a time."""
    fields = source.fields
    names = cost_names(fields["cost"], expected) if "cost" in fields else []
    check_headers(fields, expected, len(names) or 1)
    layout, obs_order, action_order = _match(source, expected)
    arrays, notes = _read_marks(source, expected)

    origin = None  # In the file's order.
    if expected.layout or not expected.takes_origin:
        origin = np.zeros(fields["obs"].width)
        origin[obs_order] = (expected.layout and expected.layout.obs_origin) or 0
    for name in ("obs", "next_obs"):
        if name in fields and fields[name].is_picture:
            arrays[name] = read(fields[name])
        elif name in fields:
            vectors, origin = _read_vectors(fields[name], origin, expected.takes_origin)
            arrays[name] = vectors[:, obs_order]
    if origin is not None and origin.any():
        layout = layout._replace(obs_origin=origin[obs_order].tolist())
    arrays["action"] = _read_numbers(fields["action"])[:, action_order]
    if "reward" in fields:
        arrays["reward"] = _read_numbers(fields["reward"])[:, 0]
    if "cost" in fields:
        arrays["cost"] = read_costs(fields["cost"], names)
    places, entries = np.arange(len(arrays["obs"])), np.arange(fields["obs"].width)[obs_order]
    return Rows(arrays, places, source, layout, entries, sorted(names), notes)


def read_costs(cost: Field, names: Sequence[str]) -> np.ndarray:
    """Read the costs, with several in the order of their sorted names."""
    costs = _read_numbers(cost)
    require(cost, costs >= 0, "is negative")
    return costs.take(np.argsort(names), axis=1) if names else costs[:, 0]


def read(field: Field) -> np.ndarray:
    try:
        return field.read()
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"{field.name} is damaged or cut short ({first_line(error)})") from error


def require(field: Field, holds: np.ndarray, fault: str) -> None:
    if not holds.all():
        row, *column = np.unravel_index(holds.argmin(), holds.shape)
        name = field.parts[column[0]] if column and len(field.parts) == field.width else field.name
        raise InputError(f"{name} {fault} in {field.locate(int(row))}")


def _match(
    source: Source, expected: Expected
) -> tuple[Layout, slice | list[int], slice | list[int]]:
    """The file's layout, and the order in which its entries have an earlier task's names."""

    def names_of(name: str) -> list[str] | None:
        own = source.fields[name]
        is_plain = fold(own.name) in map(fold, NAMES[name]) and not own.names
        return None if own.is_picture or is_plain else own.entries

    def order_of(own: list[str] | None, wanted: list[str] | None, name: str) -> list[int] | None:
        return matching(own, wanted, name) if own and wanted else None

    def as_index(order: list[int] | None) -> slice | list[int]:
        # A slice makes no copy.
        return slice(None) if order is None or order == sorted(order) else order

    stored = Layout.read(source.provenance)
    obs_names = stored.obs_names or names_of("obs")
    columns = stored.obs_columns or [short_name(x) for x in source.fields["obs"].parts]
    layout = Layout(obs_names, stored.action_names or names_of("action"), obs_names and columns)
    model = expected.layout or Layout()
    if obs_order := order_of(layout.obs_names, model.obs_names, "obs"):
        layout = layout._replace(obs_names=model.obs_names, obs_columns=model.obs_columns)
    if action_order := order_of(layout.action_names, model.action_names, "action"):
        layout = layout._replace(action_names=model.action_names)
    return layout, as_index(obs_order), as_index(action_order)


def _read_numbers(field: Field) -> np.ndarray:
    return _read_vectors(field, np.zeros(field.width), False)[0]


def _read_vectors(
    field: Field, origin: np.ndarray | None, must_resolve: bool
) -> tuple[np.ndarray, np.ndarray]:
    """As float32 [row, entry], measured from the origin, which is found if there is none."""
    pieces = field.pieces or (field,)
    rows = field.shape[0]
    vectors = np.empty((rows * (len(pieces) > 1), field.width), np.float32)
    found: list[float] = []
    for piece in pieces:
        values = read(piece).reshape(rows, -1)
        require(piece, np.isfinite(values), "is not finite")
        span = slice(len(found), len(found) + piece.width)
        found += find_origin(values) if origin is None else origin[span].tolist()
        if any(found[span]):
            values = values - np.array(found[span])
        if origin is not None and must_resolve and any(blurred := find_origin(values)):
            raise InputError(
                f"{piece.entries[np.flatnonzero(blurred)[0]]} is so far from the first log's that "
                "float32 cannot resolve its steps; check that it has the same units and origin"
            )
        with np.errstate(over="ignore"):
            values = values.astype(np.float32, copy=False)
        require(piece, np.isfinite(values), "is not finite")
        if len(pieces) == 1:
            return values, np.array(found)
        vectors[:, span] = values
    return vectors, np.array(found)


def _read_marks(source: Source, expected: Expected) -> tuple[dict[str, np.ndarray], list[str]]:
    """The flags, ids and clocks, less any that mean something else, and notes for the user."""
    marks: dict[str, np.ndarray] = {}
    notes = []
    for name in filter(source.fields.__contains__, _MARKS):
        field = source.fields[name]
        with dispensable(name):
            values = _read_mark(name, field)
        is_guess = name not in expected.columns
        if name == "time":
            known = np.flatnonzero(np.isfinite(values))
            if len(known) < len(values) / 2 or not np.ptp(values[known]):
                notes.append(f"{field.name} does not tell the time, so it does not order the rows")
                continue
            values = np.interp(np.arange(len(values)), known, values[known])
        is_steps_length = name == "step" and not np.ptp(values) and len(marks) > 0
        is_a_reading = name == "robot" and values.max() > max(len(values) / 3, 8)
        if not (is_guess and (is_steps_length or is_a_reading)):
            marks[name] = values
    return marks, notes


def _read_mark(name: str, field: Field) -> np.ndarray:
    if name not in FLAGS:  # Counts can be too large for float32, and episodes can have names.
        column = read(field).reshape(field.shape[0], -1)
        require(field, (column == column) | (name == "time"), "is not finite")
        if name in CLOCKS:
            return np.where(column == column, column.astype(float), np.nan)[:, 0]
        return column[:, 0] if name == "task" else numbered(*column.T)
    column = _read_numbers(field)[:, 0]
    if (odd := (column != 0) & (column != 1)).any():
        raise InputError(
            f"{field.name} is {column[odd][0]:g} in {field.locate(int(odd.argmax()))}, but a flag "
            f"is 0 or 1; if it numbers the episodes, give --episode-columns {field.name}"
        )
    return column == 1
