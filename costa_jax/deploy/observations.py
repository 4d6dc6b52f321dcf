"""What a robot observes, as an adapter's functions take it. It needs NumPy alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

Observation = ArrayLike | Mapping[str, Any]
_FAR = 5  # A reading is far if it is this many ranges, or units if larger, outside the logs.


def checked(
    name: str, value: ArrayLike, shape: tuple[int, ...], kind: type, error: type[ValueError]
) -> np.ndarray:
    try:
        array: np.ndarray = np.array(value, kind)  # A copy, since a driver may reuse its buffer.
    except (TypeError, ValueError) as cause:
        raise error(f"{name} must be numeric, not {value!r}") from cause
    if array.shape != shape:
        raise error(f"{name} must have shape {shape}, not {array.shape}")
    if not np.all(abs(array) <= np.finfo(np.float32).max):
        raise error(f"{name} must be finite, but is {array.tolist()}")
    return array


class Observations:
    def __init__(self, about: Mapping[str, Any], error: type[ValueError]) -> None:
        self._error = error
        self._size = about["obs_size"]
        self._names: list[str] = about.get("obs_names", [])
        self._columns: list[str] = about.get("obs_columns") or self._names
        self._origin = np.array(about.get("obs_origin") or [0.0] * self._size)
        self._range = np.array(about["obs_range"] or [[-np.inf], [np.inf]])
        margin = _FAR * np.maximum(self._range[1] - self._range[0], about["obs_unit"])
        self._near = self._range + np.outer([-1, 1], margin)

    def vector(self, name: str, obs: Observation) -> np.ndarray:
        """The observation as a checked vector, in the logs' order and units."""
        if isinstance(obs, Mapping):
            obs = self._by_name(name, _flattened(obs))
        return checked(name, obs, (self._size,), float, self._error)

    def read(self, name: str, obs: Observation) -> np.ndarray:
        """The vector less the run's origin, which keeps digits that float32 would lose."""
        return (self.vector(name, obs) - self._origin).astype(np.float32)

    def describe_far(self, obs: np.ndarray) -> str | None:
        """Which entry of an `obs` from `read` is far outside the logs, or None."""
        far = np.flatnonzero((obs < self._near[0]) | (obs > self._near[1]))
        if not len(far):
            return None
        entry = far[0]
        name = self._names[entry] if self._names else f"obs[{entry}]"
        value, low, high = np.append(obs[entry], self._range[:, entry]) + self._origin[entry]
        form = ".10g" if self._origin[entry] else ".5g"
        return f"{name} is {value:{form}}, far outside the logs' {low:{form}} to {high:{form}}"

    def tamed(self, obs: np.ndarray) -> np.ndarray:
        """Clip a far observation to the logs' range, so that it cannot spoil the rule's state."""
        is_far = self.describe_far(obs) is not None
        return np.clip(obs, *self._range).astype(np.float32) if is_far else obs

    def _by_name(self, name: str, obs: Mapping[str, Any]) -> list[Any]:
        """Each entry has a key of its own, or else each column does. Other keys are ignored."""
        if not self._names:
            raise self._error(f"this run's logs have no names for columns; give {name} as a vector")
        keys = self._names if any(x in obs for x in self._names) else self._columns
        if all(x in obs for x in self._columns):
            keys = self._columns
        if missing := [key for key in keys if key not in obs]:
            raise self._error(f"{name} lacks {', '.join(missing)}; it has {', '.join(obs)}")
        return [number for key in keys for number in np.ravel(obs[key])]


def _flattened(obs: Mapping[str, Any], above: str = "") -> dict[str, Any]:
    """Flatten nested dictionaries to keys such as `arm/angle`, as HDF5 groups are named."""
    flat = {}
    for key, value in obs.items():
        is_nested = isinstance(value, Mapping)
        flat.update(_flattened(value, f"{above}{key}/") if is_nested else {f"{above}{key}": value})
    return flat
