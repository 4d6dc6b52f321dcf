"""The range of the logs, so that an adapter can tell what lies outside them."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.limit import Limit, columns
from costa_jax.datasets.transition import Transition
from costa_jax.verdict import Ending

_BEST_SHARE = 0.25


class Extent(NamedTuple):
    obs_range: list[list[float]] | None  # [low or high, obs]
    ending: Ending  # How the best safe episodes end.
    return_range: list[float] | None  # A poor episode's return, and the best safe episodes' mean.

    @classmethod
    def of(cls, logs: Sequence[Transition], limit: Limit) -> Self:
        ends = [
            end([end(x, axis=0) for steps in logs for x in (steps.obs, steps.next_obs)], axis=0)
            for end in (np.min, np.max)
        ]
        best = [_best_episodes(steps, limit) for steps in logs]
        poor = min(np.quantile(EpisodeTable.of(steps).returns, 0.05) for steps in logs)
        good = max(episodes.returns.mean() for episodes in best)
        pooled = _Best(*map(np.concatenate, zip(*best, strict=True)))
        return cls(np.array(ends).tolist(), _ending(pooled), [float(poor), float(good)])

    @classmethod
    def read(cls, document: Sequence[Any]) -> Self:
        obs_range, ending, return_range = document
        return cls(obs_range, Ending(*ending), return_range)


class _Best(NamedTuple):
    """The safe episodes of the highest return."""

    returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    last_costs: np.ndarray


def _best_episodes(steps: Transition, limit: Limit) -> _Best:
    table = EpisodeTable.of(steps, limit)
    safe = table.imitable(limit)
    best = safe & (table.returns >= np.quantile(table.returns[safe], 1 - _BEST_SHARE))
    last = (table.starts + table.lengths - 1)[best]
    last_costs = columns(steps)[last].sum(axis=1)
    return _Best(table.returns[best], table.lengths[best], steps.terminated[last], last_costs)


def _ending(best: _Best) -> Ending:
    """How good episodes end. If most terminate, that is a goal, and otherwise it is a fall."""
    has_goal = best.terminated.mean() > 0.5
    lengths = best.lengths[has_goal | ~best.terminated]
    short, longest = int(np.quantile(lengths, 0.1, method="lower")), int(lengths.max())
    # Where lengths vary, a policy may finish sooner than the logs did.
    least_steps = max(2 * short - longest, (short + 1) // 2)
    return Ending(least_steps, longest, float(best.last_costs.max()) if has_goal else 0.0)
