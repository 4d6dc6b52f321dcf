"""Arrays in HDF5 groups, and files that have a group per episode."""

from collections.abc import Callable, Mapping, Sequence

import h5py
import numpy as np

from costa_jax.datasets.expected import Expected
from costa_jax.datasets.fields import Field, select_columns, select_fields
from costa_jax.errors import InputError

Decoder = Callable[[Field], Field]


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
    # It is opened anew, since there can be several per episode and each open one takes memory.
    return Field(name, array.shape, array.dtype, lambda: group[name][()])


class EpisodeGroups:
    """Groups that each hold an episode, read as if their arrays were joined.

    Observations may end with the final one, and infos may start with an entry from the reset.
    """

    def __init__(self, parent: h5py.Group, names: Sequence[str], expected: Expected) -> None:
        self._parent = parent
        self._names = names
        self._expected = expected
        self._opened: dict[str, list[Field]] = {}
        self.keys = array_keys(parent[names[0]])
        self._columns = select_columns(self.keys, expected._replace(labels=()))
        self._lengths = [part.shape[0] for part in self._parts(self._columns["action"][0])]
        self._starts = np.cumsum([0, *self._lengths])

    def fields(
        self, costs: Field | None, decoders: Mapping[str, Decoder] | None = None
    ) -> dict[str, Field]:
        """`decoders` turn an episode's array, by its key, from what is stored to what is meant."""

        def join(key: str, following: bool = False) -> Field:
            return self._join(key, following, (decoders or {}).get(key, lambda stored: stored))

        keys = [key for key in self.keys if key not in self._columns.get("episode", ())]
        fields = select_fields(keys, join, self._expected, costs)
        observed = self._columns["obs"]
        has_final = self._parts(observed[0])[0].shape[0] > self._lengths[0]
        if has_final and "next_obs" not in fields:
            fields["next_obs"] = Field.side_by_side([join(key, True) for key in observed])
        shape = (int(self._starts[-1]),)
        numbers = np.arange(len(self._names))
        episode = Field("the group", shape, numbers.dtype, lambda: numbers.repeat(self._lengths))
        return fields | {"episode": episode}

    def _join(self, key: str, following: bool, decode: Decoder) -> Field:
        """One array of all episodes. With `following`, each step has the next one's observation."""
        parts = [decode(part) for part in self._parts(key)]
        is_obs = key in self._columns["obs"]
        row_shape = parts[0].shape[1:]
        extra = [1] if following else [0, 1] if is_obs or key.startswith("infos/") else [0]
        for part, steps in zip(parts, self._lengths, strict=True):
            allowed = [(steps + more, *row_shape) for more in extra]
            if part.shape not in allowed:
                raise InputError(f"{part.name} has shape {part.shape}, but must have {allowed[0]}")
        shape = (int(self._starts[-1]), *row_shape)

        def read() -> np.ndarray:
            column = np.empty(shape, np.uint8 if parts[0].is_picture else np.float32)
            for part, start, steps in zip(parts, self._starts, self._lengths, strict=False):
                skipped = 0 if is_obs and not following else part.shape[0] - steps
                column[start : start + steps] = part.read()[skipped:][:steps]
            return column

        return Field(key, shape, parts[0].dtype, read, self._locate)

    def _parts(self, key: str) -> list[Field]:
        if key not in self._opened:
            self._opened[key] = [open_field(self._parent, f"{x}/{key}") for x in self._names]
        if scalar := next((part for part in self._opened[key] if not part.shape), None):
            raise InputError(f"{scalar.name} is one number, but must have one per step")
        return self._opened[key]

    def _locate(self, row: int) -> str:
        index = int(np.searchsorted(self._starts, row, "right")) - 1
        return f"row {row} (step {row - self._starts[index]} of {self._names[index]})"
