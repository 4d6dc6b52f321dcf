"""Conditions in words. An exported adapter holds a copy of this file, so it needs only NumPy."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

UNUSED, SUM, OUTSIDE, INSIDE, PRODUCT, TOTAL, NORM = range(7)  # The forms of a condition.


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

    def condition(self, row: np.ndarray) -> str:
        form, first, second, a, b, centre_u, centre_v, bound, _ = row.tolist()
        origin_u, origin_v = self.origins[[int(first), int(second)]]
        side = "above" if a > 0 else "below"
        if form == SUM:
            edge = _number(bound / a, origin_u + b / a * origin_v)
            return f"{self._sum(row, self.names.__getitem__)} is {side} {edge}"
        if form == INSIDE:
            place = f"{self.names[int(first)]}, {self.names[int(second)]}"
            centre = f"{_number(centre_u, origin_u)}, {_number(centre_v, origin_v)}"
            return f"({place}) is within ({-bound / a:.3g}, {-bound / b:.3g}) of ({centre})"
        return f"{self.subject(row)} is {side + ' ' if b else 'outside ±'}{_number(bound / a)}"

    def subject(self, row: np.ndarray) -> str:
        """What a condition other than a region bounds, in the values that the run holds."""
        form, first, second, _, b = row[:5].tolist()
        u, v = self.label(int(first)), self.label(int(second))
        if form in (TOTAL, NORM):
            each = [self.label(x) for x in range(int(first), int(second) + 1)]
            return " + ".join(each) if form == TOTAL else f"the norm of ({', '.join(each)})"
        if form == SUM or not b:
            return self._sum(row, self.label)
        return f"{u} times {v}" if form == PRODUCT else f"the norm of ({u}, {v})"

    def label(self, quantity: int) -> str:
        name, origin = self.names[quantity], self.origins[quantity]
        return f"({name} {'-' if origin > 0 else '+'} {abs(origin):.12g})" if origin else name

    def _sum(self, row: np.ndarray, name: Callable[[int], str]) -> str:
        first, second, a, b = row[1:5].tolist()
        factor = "" if abs(a) == abs(b) else f"{abs(b / a):.3g} times "
        other = f" {'-' if b / a < 0 else '+'} {factor}{name(int(second))}" if b else ""
        return name(int(first)) + other


def _number(value: float, origin: float = 0) -> str:
    rounded = float(f"{value:.4g}")
    return f"{origin + rounded:.12g}"
