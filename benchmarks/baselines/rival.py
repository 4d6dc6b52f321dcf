"""The contract of an offline learner that is given one task's logs, and is scored on that task."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from costa_jax.datasets.transition import Transition


class Logs(NamedTuple):
    steps: Transition  # With standardised observations.
    limit: float
    horizon: int


class Seen(NamedTuple):
    """Episodes [episode, time] so far. There is one observation more than there are steps."""

    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    cost: np.ndarray


class Rival(NamedTuple):
    update: Callable[[], Any]
    policies: dict[str, Callable[[Seen], Any]]  # By their settings. The simulator picks one.
