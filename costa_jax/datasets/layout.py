"""What the entries of an observation and an action are called, and where they are measured from."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

_SAMPLE = 4096


class Layout(NamedTuple):
    """Names and origin of the entries. A provenance, a run and an export store these fields."""

    obs_names: list[str] | None = None
    action_names: list[str] | None = None
    obs_columns: list[str] | None = None  # The columns or arrays, each of one or more entries.
    # Subtracted from each observation in float64, before anything else sees it.
    obs_origin: list[float] | None = None
    action_choices: list[float] | None = None  # Of a discrete action, one for each entry.

    @classmethod
    def read(cls, document: Mapping[str, Any]) -> Self:
        return cls(*(document.get(name) for name in cls._fields))

    def document(self) -> dict[str, Any]:
        return {name: x for name, x in self._asdict().items() if x is not None}

    def name(self, entry: int) -> str:
        return self.obs_names[entry] if self.obs_names else f"obs[{entry}]"

    def from_origin(self, obs: ArrayLike) -> np.ndarray:
        return (np.asarray(obs, float) - (self.obs_origin or 0)).astype(np.float32)

    def as_logged(self, obs: np.ndarray) -> np.ndarray:
        return obs + np.array(self.obs_origin) if self.obs_origin else obs


def is_far_from_zero(values: np.ndarray) -> np.ndarray:
    """For each column, whether most of a float's digits would go to an offset."""
    low, high = values.min(axis=0), values.max(axis=0)
    return np.maximum(low, -high) > np.maximum(2, 8 * (high - low))


def find_origin(values: np.ndarray) -> Sequence[float]:
    """A round value within each column whose steps float32 would lose, and 0 for the others."""
    origin = np.zeros(values.shape[1])
    if values.dtype.itemsize <= 4 or len(values) < 2:
        return origin.tolist()
    rows = np.linspace(0, len(values) - 2, _SAMPLE).astype(int)
    for entry in np.flatnonzero(is_far_from_zero(values)):
        sample = values[rows, entry].astype(float)
        middle, span = np.median(sample), np.ptp(sample)
        steps = abs(values[rows + 1, entry] - sample)
        if span > 1e-8 * abs(middle) and steps.any():
            needed = min(span / 1000, np.quantile(steps[steps > 0], 0.75) / 50)
            if abs(sample - sample.astype(np.float32)).max() > needed / 2:
                origin[entry] = round(middle, -int(np.floor(np.log10(span))))
    return origin.tolist()
