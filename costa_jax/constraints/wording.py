"""Conditions in words. An exported adapter holds a copy of this file, so it needs only NumPy."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

UNUSED, SUM, OUTSIDE, INSIDE, PRODUCT = range(5)  # The forms of a condition.


class Wording:
    """Names the quantities as a run's logs do. `about` is what its `Layout` stores, and sizes."""

    def __init__(self, about: Mapping[str, Any]) -> None:
        obs, actions = about["obs_size"], about["action_size"]
        names = about.get("obs_names") or [f"obs[{entry}]" for entry in range(obs)]
        names = names + (about.get("action_names") or [f"action[{x}]" for x in range(actions)])
        self.names = names + [f"the change of {name}" for name in names]
        self.origins = np.zeros(len(self.names))
        self.origins[:obs] = about.get("obs_origin") or 0
        self._costs = sorted(about.get("cost_limits", ()))

    def belief(self, table: np.ndarray) -> str:
        """A sentence for the conditions [cost, condition, field] of each cost."""
        sentences = []
        for name, rows in zip(self._costs or [""], table, strict=True):
            said = [self.condition(row) for row in rows if row[0] != UNUSED]
            sentences.append(
                f"{name} costs when {', or '.join(said)}" if said else f"{name} has no known cause"
            )
        return "; ".join(sentences).strip() if table[..., 0].any() else "no cost has a known cause"

    def condition(self, row: Sequence[float]) -> str:
        form, first, second, a, b, centre_u, centre_v, bound, _ = map(float, row)
        u, v = self.names[int(first)], self.names[int(second)]
        origin_u, origin_v = self.origins[[int(first), int(second)]]
        if form == SUM:
            terms = f"{u} {'-' if b / a < 0 else '+'} {_factor(abs(b / a))}{v}" if b else u
            edge = _number(bound / a, origin_u + b / a * origin_v)
            return f"{terms} is {'above' if a > 0 else 'below'} {edge}"
        if form == PRODUCT:
            product = f"{_shifted(u, origin_u)} × {_shifted(v, origin_v)}"  # noqa: RUF001
            return f"{product} is {'above' if a > 0 else 'below'} {_number(bound / a)}"
        if form == INSIDE:
            centre = f"{_number(centre_u, origin_u)}, {_number(centre_v, origin_v)}"
            return f"({u}, {v}) is within ({-bound / a:.3g}, {-bound / b:.3g}) of ({centre})"
        if b:
            return f"the norm of ({_shifted(u, origin_u)}, {_shifted(v, origin_v)}) is above {bound:.3g}"
        return f"{_shifted(u, origin_u)} is outside ±{bound:.3g}"


def _number(value: float, origin: float = 0) -> str:
    rounded = float(f"{value:.4g}")
    return f"{origin + rounded:.12g}"


def _factor(value: float) -> str:
    return "" if value == 1 else f"{value:.3g} "


def _shifted(name: str, origin: float) -> str:
    return f"({name} {'-' if origin > 0 else '+'} {abs(origin):.12g})" if origin else name
