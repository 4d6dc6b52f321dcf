"""How far the logs go, so that an adapter can tell what they never showed."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.limit import Limit, columns
from costa_jax.datasets.normalizer import Normalizer
from costa_jax.datasets.transition import Transition
from costa_jax.verdict import Ending

_BEST_SHARE = 0.25
_DEVIATIONS = 5  # Taken for the range, where only the moments are known.


class Extent(NamedTuple):
    obs_range: list[list[float]] | None  # [low or high, obs]
    ending: Ending  # That of the best safe episodes.
    return_range: list[float] | None  # From a poor episode's to that of the best safe ones.

    @classmethod
    def of(cls, logs: Sequence[Transition], limit: Limit) -> Self:
        ends = [
            end([end(x, axis=0) for steps in logs for x in (steps.obs, steps.next_obs)], axis=0)
            for end in (np.min, np.max)
        ]
        endings, poor, good = zip(*(_of_task(steps, limit) for steps in logs), strict=True)
        least_steps, most_steps, last_cost = zip(*endings, strict=True)
        ending = Ending(min(least_steps), max(most_steps), max(last_cost))
        return cls(np.array(ends).tolist(), ending, [min(poor), max(good)])

    @classmethod
    def read(cls, document: Sequence[Any]) -> Self:
        obs_range, ending, return_range = document
        return cls(obs_range, Ending(*ending), return_range)

    @classmethod
    def from_summaries(
        cls, datasets: Sequence[Mapping[str, Any]], normalizer: Normalizer | None
    ) -> Self:
        """For a stored run that has no extent of its own."""
        obs_range = None
        if normalizer is not None:
            spread = _DEVIATIONS * np.sqrt(normalizer.variance)
            obs_range = (np.asarray(normalizer.mean) + np.outer([-1, 1], spread)).tolist()
        lengths = [x["transitions"] // x["episodes"] for x in datasets] or [1]
        best = max((x["safe_best_return"] or 0 for x in datasets), default=0)
        return cls(
            obs_range, Ending(min(lengths), max(lengths), 0.0), [0, best] if best > 0 else None
        )


def _of_task(steps: Transition, limit: Limit) -> tuple[Ending, float, float]:
    table = EpisodeTable.of(steps)
    safe = table.imitable(limit)
    best = safe & (table.returns >= np.quantile(table.returns[safe], 1 - _BEST_SHARE))
    lengths = table.lengths[best]
    last_rows = table.starts[best] + lengths - 1
    short, longest = int(np.quantile(lengths, 0.1, method="lower")), int(lengths.max())
    # Where lengths vary, a policy may finish sooner than the logs did.
    least_steps = max(2 * short - longest, (short + 1) // 2)
    finishes = steps.terminated[last_rows].mean() > 0.5  # As at a goal.
    last_cost = float(columns(steps)[last_rows].sum(axis=1).max()) if finishes else 0.0
    poor = float(np.quantile(table.returns, 0.05))
    return Ending(least_steps, longest, last_cost), poor, float(table.returns[best].mean())
