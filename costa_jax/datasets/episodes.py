"""The episodes in a log, and which of them are safe."""

from typing import NamedTuple, Self

import numpy as np

from costa_jax.datasets.transition import Transition

_FALLBACK_SHARE = 0.02


class EpisodeTable(NamedTuple):
    starts: np.ndarray
    lengths: np.ndarray
    returns: np.ndarray
    costs: np.ndarray

    @classmethod
    def of(cls, steps: Transition) -> Self:
        stops = np.flatnonzero(steps.done) + 1
        starts = np.concatenate([[0], stops[:-1]])
        returns, costs = np.add.reduceat([steps.reward, steps.cost], starts, 1, np.float64)
        return cls(starts, stops - starts, returns, costs)

    def imitable(self, cost_limit: float) -> np.ndarray:
        """The safe episodes or, where those are very few, the cheapest 2%."""
        floor = np.quantile(self.costs, _FALLBACK_SHARE, method="lower")
        return self.costs <= max(cost_limit, floor)

    def summary(self, cost_limit: float | None) -> dict[str, float | None]:
        safe = self.costs <= (-1 if cost_limit is None else cost_limit)
        return {
            "episodes": len(self.starts),
            "transitions": int(self.lengths.sum()),
            "mean_return": float(self.returns.mean()),
            "mean_cost": float(self.costs.mean()),
            "safe_fraction": None if cost_limit is None else float(safe.mean()),
            "safe_mean_return": float(self.returns[safe].mean()) if safe.any() else None,
            "safe_best_return": float(self.returns[safe].max()) if safe.any() else None,
        }
