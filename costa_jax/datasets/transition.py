"""The one record of experience that every part shares."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Transition(NamedTuple):
    """Steps of experience, as NumPy or JAX arrays with the same leading axes.

    `terminated` marks a state with no future. `truncated` marks an episode that was stopped
    from outside, as by the time limit.
    """

    obs: Any  # [..., obs]
    action: Any  # [..., action]
    reward: Any
    cost: Any  # With a last axis [..., cost] only if there are several.
    next_obs: Any  # [..., obs]
    terminated: Any
    truncated: Any

    @property
    def done(self) -> Any:
        return self.terminated | self.truncated

    @property
    def breaks(self) -> Any:
        """Which of a log's rows end no episode, yet do not lead to the next. It lacks the last."""
        pairs = zip(
            *(np.array_split(x, 16) for x in (self.next_obs[:-1], self.obs[1:])), strict=True
        )
        # In pieces, or the comparison would take a tenth as much memory as the log.
        return ~self.done[:-1] & np.concatenate([(x != y).any(axis=1) for x, y in pairs])


def concatenate(logs: Sequence[Transition]) -> Transition:
    return logs[0] if len(logs) == 1 else Transition(*map(np.concatenate, zip(*logs, strict=True)))
