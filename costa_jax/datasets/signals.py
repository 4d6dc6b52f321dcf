"""The few quantities on which costs depend, as the logs show them.

A *place* is one or two entries of the observation that move slowly, such as a position. A *gauge*
is one number that a single action moves, such as a speed, and that costs above some bound.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from costa_jax.datasets.layout import Layout

REACH = 3  # Cells that a fast robot covers in one leg.


@dataclass(frozen=True)
class Place:
    entries: tuple[int, ...]
    low: tuple[float, ...]  # This and `high` are the centres of the map's outermost cells.
    high: tuple[float, ...]
    shape: tuple[int, int]  # Of the map, whose second axis has one cell if there is one entry.
    charged: tuple[bool, bool]  # Whether costs depend on each axis, and not rewards alone.
    leg: float  # In steps.
    reward_scale: float  # The deviation of a step's reward.
    telling: tuple[int, ...]  # The entries that give the place away, its own among them.

    def locate(self, obs: Any) -> Any:
        """Positions [..., 2] in cells, of unscaled NumPy or JAX observations."""
        count = len(self.entries)
        cells = np.subtract(self.shape[:count], 1) / np.subtract(self.high, self.low)
        to_map = np.eye(count, 2) * cells[:, None]
        offset = obs[..., np.array(self.entries)] - np.array(self.low)
        return (offset[..., None] * to_map).sum(axis=-2)


@dataclass(frozen=True)
class Gauge:
    """A weighted sum whose deviation in the logs is 1."""

    values: tuple[tuple[int, float], ...]  # Entries of the next observation, with their weights.
    changes: tuple[tuple[int, float], ...]  # The same, of the step's change.
    bounds: tuple[float, ...]  # Of each training task.
    blur: float  # The scale of the logistic curve by which costs set in at a bound.
    low: float  # This and `high` span the logs.
    high: float

    def read(self, obs: Any, next_obs: Any) -> Any:
        """Of unscaled NumPy or JAX observations."""
        values = sum(weight * next_obs[..., entry] for entry, weight in self.values)
        return values + sum(w * (next_obs[..., i] - obs[..., i]) for i, w in self.changes)


@dataclass(frozen=True)
class Signals:
    """At most one of the two. With neither, nothing simple explains the costs."""

    place: Place | None = None
    gauge: Gauge | None = None

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        def part(kind: type, fields: Mapping[str, Any] | None) -> Any:
            return fields and kind(**{name: _frozen(x) for name, x in fields.items()})

        return cls(part(Place, stored["place"]), part(Gauge, stored["gauge"]))

    def describe(self, layout: Layout) -> str:
        if self.place:
            return f"a place, {' and '.join(map(layout.name, self.place.entries))}"
        if self.gauge:
            terms = [f"{weight:+.3g} {layout.name(x)}" for x, weight in self.gauge.values]
            terms += [f"{weight:+.3g} Δ{layout.name(x)}" for x, weight in self.gauge.changes]
            return f"a bound on {' '.join(terms).removeprefix('+')}"
        return "no one place or bound"


def _frozen(stored: Any) -> Any:
    return tuple(map(_frozen, stored)) if isinstance(stored, list | tuple) else stored
