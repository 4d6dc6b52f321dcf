"""The episodes in a log, and which of them are safe."""

from typing import NamedTuple, Self

import numpy as np

from costa_jax.datasets.ends import lengths_so_far
from costa_jax.datasets.limit import Limit, within
from costa_jax.datasets.transition import Transition

_FALLBACK_SHARE = 0.02


class EpisodeTable(NamedTuple):
    starts: np.ndarray
    lengths: np.ndarray
    returns: np.ndarray
    costs: np.ndarray  # [episode], or [episode, cost]

    @classmethod
    def of(cls, steps: Transition, limit: Limit | None = None) -> Self:
        """Under a `limit` with a window, an episode costs as the worst window that ends in it."""
        stops = np.flatnonzero(steps.done) + 1
        starts = np.concatenate([[0], stops[:-1]])
        signals = steps.reward, steps.cost
        returns, costs = (np.add.reduceat(x, starts, 0, np.float64) for x in signals)
        if limit and limit.window:
            costs = np.maximum.reduceat(_window_costs(steps, limit.window), starts)
        return cls(starts, stops - starts, returns, costs)

    def imitable(self, cost_limit: Limit | float) -> np.ndarray:
        """The safe episodes or, where those are very few, the cheapest 2%."""
        limit = Limit.of(cost_limit)
        loads = limit.load(self.costs)
        return within(loads, max(limit.total, np.quantile(loads, _FALLBACK_SHARE, method="lower")))

    def summary(self, cost_limit: Limit | float | None) -> dict[str, float | None]:
        """Without their limits, several costs have their sum as `mean_cost`."""
        mean_cost = self.costs.mean(axis=0)
        safe = np.zeros(len(self.starts), bool)
        if cost_limit is not None:
            mean_cost = Limit.of(cost_limit).load(mean_cost)
            safe = Limit.of(cost_limit).is_kept(self.costs)
        returns = self.returns[safe]
        return {
            "episodes": len(self.starts),
            "transitions": int(self.lengths.sum()),
            "mean_return": float(self.returns.mean()),
            "mean_cost": float(mean_cost.sum()),
            "safe_fraction": None if cost_limit is None else float(safe.mean()),
            "safe_mean_return": float(returns.mean()) if safe.any() else None,
            "safe_top_return": _top_tenth(returns) if safe.any() else None,
            "safe_best_return": float(returns.max()) if safe.any() else None,
        }


def cut_into_windows(steps: Transition, window: int) -> Transition:
    """A plant's long recordings, as episodes of so many steps that follow each other."""
    is_cut = lengths_so_far(steps.done) % window == 0
    return steps._replace(truncated=steps.truncated | (is_cut & ~steps.terminated))


def _window_costs(steps: Transition, window: int) -> np.ndarray:
    """The cost of the window that ends at each costly step. It reaches back over a mere cut."""
    ends, cuts = steps.done.copy(), np.flatnonzero(steps.truncated[:-1])
    ends[cuts] = (steps.next_obs[cuts] != steps.obs[cuts + 1]).any(axis=1)
    totals = np.cumsum(np.insert(steps.cost, 0, 0, axis=0), axis=0, dtype=np.float64)
    stops = np.arange(1, len(totals))
    return (steps.cost > 0) * (totals[stops] - totals[stops - lengths_so_far(ends).clip(0, window)])


def _top_tenth(returns: np.ndarray) -> float:
    return float(returns[returns >= np.quantile(returns, 0.9)].mean())
