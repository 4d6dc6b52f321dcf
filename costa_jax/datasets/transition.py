"""The one record of experience that every part shares."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

AnyArray = Any  # A number, or a NumPy or JAX array: the same code serves host and device.


class Transition(NamedTuple):
    """Steps of experience, as NumPy or JAX arrays with the same leading axes.

    `terminated` marks a state with no future. `truncated` marks an episode that was stopped
    from outside, as by the time limit.
    """

    obs: AnyArray  # [..., obs]
    action: AnyArray  # [..., action]
    reward: AnyArray
    cost: AnyArray  # With a last axis [..., cost] only if there are several.
    next_obs: AnyArray  # [..., obs]
    terminated: AnyArray
    truncated: AnyArray

    @property
    def done(self) -> AnyArray:
        return self.terminated | self.truncated

    @property
    def breaks(self) -> np.ndarray:
        """Which rows, of all but the last, end no episode and yet do not lead to the next."""
        pairs = zip(
            *(np.array_split(x, 16) for x in (self.next_obs[:-1], self.obs[1:])), strict=True
        )
        # In pieces, or the comparison would take a tenth as much memory as the log.
        return ~self.done[:-1] & np.concatenate([(x != y).any(axis=1) for x, y in pairs])


def concatenate(logs: Sequence[Transition]) -> Transition:
    return logs[0] if len(logs) == 1 else Transition(*map(np.concatenate, zip(*logs, strict=True)))
