"""Which of a collector's episodes are stored, and so how long it runs.

They are spread evenly over its training. Once it has stopped improving, it stores every episode
until it has enough, and ends.
"""

from typing import NamedTuple, Self

import numpy as np

from costa_jax.config.schema import CollectConfig

_LEAST_PROGRESS = 0.02  # As a share of all that the return has gained.


class Keeping(NamedTuple):
    keep: np.ndarray  # [iteration, episode]
    curve: np.ndarray  # [iteration, task, mean return and mean cost]

    @classmethod
    def evenly(cls, config: CollectConfig, iterations: int, tasks: int) -> Self:
        keep = np.zeros((iterations, config.episodes_per_iteration), bool)
        first = int(config.skipped_share * keep.size)
        keep.flat[np.linspace(keep.size - 1, first, config.kept_episodes).astype(int)] = True
        return cls(keep, np.full((iterations, tasks, 2), np.nan))

    @property
    def end(self) -> int:
        """The number of iterations that it needs."""
        return int(np.flatnonzero(self.keep.any(axis=1))[-1]) + 1

    def has_settled(self, done: int, config: CollectConfig, limit: float) -> bool:
        """Whether its last stretch kept the limit, and returned no more than the one before."""
        stretch = round(config.patience * len(self.keep))
        # While a lead is paid, the reward is still changing.
        if not stretch or done - 2 * stretch < config.lead_share * len(self.keep):
            return False
        stretches = np.split(self.curve[done - 2 * stretch : done], 2)
        (before, _), (returns, costs) = (x.mean(axis=0).T for x in stretches)
        gained = returns - self.curve[0, :, 0]
        return bool(np.all((returns - before < _LEAST_PROGRESS * gained) & (costs <= limit)))

    def hurried(self, done: int) -> "Keeping":
        """With the episodes that it still lacks taken at once."""
        later = np.sort(self.keep[done:], axis=None)[::-1].reshape(-1, self.keep.shape[1])
        return self._replace(keep=np.vstack([self.keep[:done], later]))
