"""Checking the arrays of any dataset file, and making transitions of them."""

import math
import zipfile
import zlib
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError, first_line

MOST_GIB = 16  # Of one dataset, as float32, or uint8 for pictures.
# Each layout's names for our fields.
OUR_NAMES = {name: name for name in (*Transition._fields, "terminal")}
DSRL_NAMES = {
    "obs": "observations",
    "action": "actions",
    "reward": "rewards",
    "cost": "costs",
    "next_obs": "next_observations",
    "terminated": "terminals",
    "truncated": "timeouts",
}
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
_VECTORS = ("obs", "action", "next_obs")
_LABELS = ("reward", "cost")
_FLAGS = ("terminal", "terminated", "truncated")


class Field(NamedTuple):
    """An array of which only the header has been read."""

    name: str  # As its file calls it.
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]
    locate: Callable[[int], str] = "row {}".format

    @classmethod
    def of(cls, name: str, array: np.ndarray) -> "Field":
        return cls(name, array.shape, array.dtype, lambda: array)

    @property
    def is_picture(self) -> bool:
        return self.dtype == np.uint8 and len(self.shape) == 4


class Expected(NamedTuple):
    """What is known of the environment that a dataset is from, and what its reader needs."""

    obs_size: int | None = None
    action_size: int | None = None
    horizon: int | None = None
    labels: tuple[str, ...] = _LABELS  # The others are not read, and come back as zeros.
    needs_episodes: bool = True  # If not, a file with next observations may lack time-outs.
    takes_pictures: bool = False  # Observations may be uint8 [N, height, width, channel].
    obs_key: str | None = None  # The entry to read, where observations are dictionaries.
    discrete: bool = False
    cost_count: int = 1

    def wants(self, field: str) -> bool:
        return field in self.labels or field not in _LABELS

    def fitting(self, steps: Transition) -> "Expected":
        """What other tasks' data must be, to be trained on with these steps."""
        return self._replace(obs_size=steps.obs.shape[1], action_size=steps.action.shape[1])


def select_fields(
    keys: Collection[str],
    open_field: Callable[[str], Field],
    expected: Expected,
    costs: Field | None = None,
) -> dict[str, Field]:
    """The fields of a flat file in our layout, DSRL's or D4RL's. `costs` replaces its own."""
    names = OUR_NAMES
    optional = {"terminated", "truncated"}
    if "observations" in keys and "obs" not in keys:
        names = DSRL_NAMES
        optional = {"next_obs"}
        if "next_observations" in keys and not expected.needs_episodes:
            optional.add("truncated")
    names = {ours: name for ours, name in names.items() if expected.wants(ours)}
    fields = {ours: open_field(name) for ours, name in names.items() if name in keys}
    if costs is not None:
        fields["cost"] = costs
    for ours, name in names.items():
        if ours not in fields and ours not in optional:
            raise missing(name)
    return fields


def missing(name: str) -> InputError:
    advice = "; supply one per row with `costa data import --costs FILE.npy`" * ("cost" in name)
    return InputError(f"missing field {name}{advice}")


def read_steps(fields: Mapping[str, Field], expected: Expected) -> Transition:
    """Every header is checked before anything is read, and then one field is read at a time."""
    _check_headers(fields, expected)
    vectors = (*_VECTORS, *["cost"] * (expected.cost_count > 1))
    columns = {name: _read(field, name in vectors) for name, field in fields.items()}
    if "cost" in fields:
        _require(fields["cost"], columns["cost"] >= 0, "is negative")
    for label in _LABELS:
        columns.setdefault(label, np.zeros(len(columns["obs"]), np.float32))
    flags = {name: columns.pop(name) != 0 for name in _FLAGS if name in columns}
    ends = _episode_ends(flags, expected.horizon)
    if "next_obs" not in columns:
        columns["next_obs"] = _following(columns["obs"], ends["terminated"] | ends["truncated"])
    return Transition(**columns, **ends)


def _check_headers(fields: Mapping[str, Field], expected: Expected) -> None:
    gib = sum(math.prod(x.shape) * (1 if x.is_picture else 4) for x in fields.values()) / 2**30
    if gib > MOST_GIB:
        largest = max(fields.values(), key=lambda field: math.prod(field.shape))
        raise InputError(
            f"{largest.name} has shape {largest.shape}, which makes {gib:,.0f} GiB in all; "
            f"the limit is {MOST_GIB} GiB"
        )
    obs = fields["obs"]
    obs_size = expected.obs_size or max(obs.shape[1:], default=1)
    widths = {"obs": obs_size, "next_obs": obs_size, "action": expected.action_size}
    widths["cost"] = expected.cost_count
    for name, field in fields.items():
        if field.dtype.kind not in "biuf":
            raise InputError(f"{field.name} holds {field.dtype} values, not numbers")
        if 0 in field.shape:
            raise InputError(f"{field.name} is empty")
        longest = max(field.shape[1:], default=1)
        width = widths.get(name, 1) or longest
        if name in ("obs", "next_obs") and expected.takes_pictures and len(obs.shape) == 4:
            if not field.is_picture or field.shape[1:] != obs.shape[1:]:
                raise InputError(
                    f"{field.name} is {field.dtype} of shape {field.shape}, "
                    f"but as pictures must be uint8 of shape {obs.shape}"
                )
        elif not field.shape or (longest, math.prod(field.shape[1:])) != (width, width):
            needed = f"(N, {width})" if name in _VECTORS else "(N,)"
            raise InputError(f"{field.name} has shape {field.shape}, but must have {needed}")
        if (rows := field.shape[0]) != obs.shape[0]:
            raise InputError(
                f"{field.name} has {rows} rows, but {obs.name} has {obs.shape[0]}, "
                f"so row {min(rows, obs.shape[0])} is in only one of them"
            )


def _read(field: Field, is_vector: bool) -> np.ndarray:
    try:
        if field.is_picture:
            return field.read()
        with np.errstate(over="ignore"):
            column = field.read().astype(np.float32, copy=False)
    except DAMAGE as error:
        raise InputError(f"{field.name} is damaged or cut short ({first_line(error)})") from error
    column = column.reshape(field.shape[0], *[-1] * is_vector)
    _require(field, np.isfinite(column), "is not finite")
    return column


def _require(field: Field, holds: np.ndarray, fault: str) -> None:
    if not holds.all():
        row = np.unravel_index(holds.argmin(), holds.shape)[0]
        raise InputError(f"{field.name} {fault} in {field.locate(int(row))}")


def _episode_ends(flags: Mapping[str, np.ndarray], horizon: int | None) -> dict[str, np.ndarray]:
    ends = np.any(list(flags.values()), axis=0)
    if "terminated" in flags:
        terminated = flags["terminated"]
    elif "truncated" in flags:
        terminated = ends & ~flags["truncated"]
    else:
        last_rows = np.flatnonzero(ends)
        lengths = np.diff(last_rows, prepend=-1)
        terminated = ends.copy()
        terminated[last_rows] = lengths != (horizon or lengths.max(initial=0))
    ends[-1] = True
    return {"terminated": terminated, "truncated": ends & ~terminated}


def _following(obs: np.ndarray, done: np.ndarray) -> np.ndarray:
    """An episode's final observation was not logged, so its last one stands in."""
    return obs[np.arange(len(obs)) + ~done]
