"""Arrays in HDF5 groups, and files that keep each episode's arrays apart."""

import math
from collections.abc import Callable, Mapping, Sequence

import h5py
import numpy as np

from costa_jax.datasets.expected import Expected
from costa_jax.datasets.fields import Field, Source, select_columns, select_fields
from costa_jax.errors import InputError

Decoder = Callable[[Field], Field]
_MOST_UNWRITTEN = 2**26  # Bytes. A small array of zeros may well be left to the fill value.


def array_keys(group: h5py.Group, depth: int = 3) -> list[str]:
    """The paths of the arrays in and under a group. Not by `visit`, which skips links."""
    keys = []
    for name in group:
        if isinstance(item := group.get(name), h5py.Dataset):
            keys.append(name)
        elif isinstance(item, h5py.Group) and depth:
            keys += [f"{name}/{key}" for key in array_keys(item, depth - 1)]
    return keys


def open_field(group: h5py.Group, name: str) -> Field:
    if not isinstance(array := group.get(name), h5py.Dataset):
        raise InputError(f"missing field {name}")

    def read() -> np.ndarray:
        """Open the array again, since keeping several per episode open takes memory."""
        array = group[name]
        if array.nbytes > _MOST_UNWRITTEN and not array.is_virtual and _written_share(array) < 0.5:
            raise InputError(
                f"{name} has shape {array.shape}, but most of it was never written; "
                "resize it to the rows that were"
            )
        return array[()]

    return Field(name, array.shape or (), array.dtype, read)


def _written_share(array: h5py.Dataset) -> float:
    if array.chunks is None:
        return array.id.get_storage_size() / array.nbytes
    return array.id.get_num_chunks() * math.prod(array.chunks) / array.size


class Episodes:
    """Episodes' arrays, read as if they were joined. `open_part(episode, key)` gives one.

    Observations may end with the final one, and infos may start with an entry from the reset.
    """

    def __init__(
        self,
        names: Sequence[str],
        keys: Sequence[str],
        open_part: Callable[[str, str], Field],
        expected: Expected,
    ) -> None:
        self._names = names
        self._open_part = open_part
        self._expected = expected
        self._opened: dict[str, list[Field]] = {}
        self.keys = keys
        self._columns = select_columns(keys, expected._replace(labels=()))
        self._lengths = [part.shape[0] for part in self._parts(self._columns["action"][0])]
        self._starts = np.cumsum([0, *self._lengths])

    @classmethod
    def in_groups(cls, parent: h5py.Group, names: Sequence[str], expected: Expected) -> "Episodes":
        def open_part(episode: str, key: str) -> Field:
            return open_field(parent, f"{episode}/{key}")

        return cls(names, array_keys(parent[names[0]]), open_part, expected)

    def source(self, costs: Field | None, decoders: Mapping[str, Decoder] | None = None) -> Source:
        """`decoders` turn an episode's array, by its key, from what is stored to what is meant."""

        def join(key: str, following: bool = False) -> Field:
            return self._join(key, following, (decoders or {}).get(key, lambda stored: stored))

        def is_per_step(key: str) -> bool:
            return self._open_part(self._names[0], key).shape[:1] == (self._lengths[0],)

        optional = (self._columns.get(x, ()) for x in ("step", "time", "robot", "task"))
        left_out = {key for own in optional for key in own if not is_per_step(key)}
        keys = [x for x in self.keys if x not in {*left_out, *self._columns.get("episode", ())}]
        fields = select_fields(keys, join, self._expected, costs)
        observed = self._columns["obs"]
        has_final = self._parts(observed[0])[0].shape[0] > self._lengths[0]
        if has_final and "next_obs" not in fields:
            fields["next_obs"] = Field.side_by_side([join(key, True) for key in observed])
        shape = (int(self._starts[-1]),)
        numbers = np.arange(len(self._names))
        episode = Field("the group", shape, numbers.dtype, lambda: numbers.repeat(self._lengths))
        return Source(fields | {"episode": episode}, self.keys, join)

    def _join(self, key: str, following: bool, decode: Decoder) -> Field:
        """One array of all episodes. With `following`, each step has the next one's observation."""
        parts = [decode(part) for part in self._parts(key)]
        is_obs = key in self._columns["obs"] or key.startswith(("obs/", "observations/"))
        row_shape = parts[0].shape[1:]
        extra = [1] if following else [0, 1] if is_obs or key.startswith("infos/") else [0]
        for part, steps in zip(parts, self._lengths, strict=True):
            allowed = [(steps + more, *row_shape) for more in extra]
            if part.shape not in allowed:
                raise InputError(f"{part.name} has shape {part.shape}, but must have {allowed[0]}")
        shape = (int(self._starts[-1]), *row_shape)

        def read() -> np.ndarray:
            column = np.empty(shape, np.result_type(*{part.dtype for part in parts}))
            for part, start, steps in zip(parts, self._starts, self._lengths, strict=False):
                skipped = 0 if is_obs and not following else part.shape[0] - steps
                column[start : start + steps] = part.read()[skipped:][:steps]
            return column

        return Field(key, shape, parts[0].dtype, read, self._locate)

    def _parts(self, key: str) -> list[Field]:
        if key not in self._opened:
            self._opened[key] = [self._open_part(episode, key) for episode in self._names]
        if scalar := next((part for part in self._opened[key] if not part.shape), None):
            raise InputError(f"{scalar.name} is one number, but must have one per step")
        return self._opened[key]

    def _locate(self, row: int) -> str:
        index = int(np.searchsorted(self._starts, row, "right")) - 1
        return f"row {row} (step {row - self._starts[index]} of {self._names[index]})"
