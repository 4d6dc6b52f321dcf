"""What a run settles about its logs before it trains the planner's models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from costa_jax.datasets.history import useful_history
from costa_jax.datasets.names import listed
from costa_jax.datasets.transition import AnyArray, Transition
from costa_jax.errors import InputError


@dataclass(frozen=True)
class Planning:
    history: int  # The earlier steps that the models read.
    entries: tuple[int, ...]  # Of the observation, on which costs may depend. Empty, on anything.
    low: tuple[float, ...]  # The controls at the action -1.
    high: tuple[float, ...]

    @classmethod
    def of(
        cls,
        logs: Sequence[Transition],
        entries: Sequence[int] = (),
        action_range: Any = ((-1,), (1,)),
    ) -> Self:
        low, high = np.broadcast_to(np.float64(action_range), (2, logs[0].action.shape[1])).tolist()
        return cls(useful_history(logs), tuple(entries), tuple(low), tuple(high))

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        return cls(stored["history"], *(tuple(stored[x]) for x in ("entries", "low", "high")))

    def controls(self, action: AnyArray) -> AnyArray:
        """Actions in the robot's units, in which a sum or a product of them means something."""
        low, high = np.array([self.low, self.high], np.float32)
        return action * (high - low) / 2 + (high + low) / 2

    def allowed(self, obs_size: int) -> np.ndarray:
        """The quantities [quantity] on which costs may depend."""
        named = np.isin(np.arange(obs_size + len(self.low)), self.entries)
        return np.tile(named | (not self.entries), 2)


def parse_entries(setting: str, obs_size: int, names: Sequence[str] = ()) -> list[int]:
    """The entries that the `signals` setting gives, by their names or numbers."""
    words = [] if setting == "auto" else [word.strip() for word in setting.split(",")]
    words = [str(names.index(word)) if word in names else word for word in words]
    if not all(word.isdecimal() and int(word) < obs_size for word in words):
        known = f"among {listed(names)}" if names else f"from 0 to {obs_size - 1}"
        raise InputError(
            f"signals must be auto, none, or entries {known} with commas between, not {setting!r}"
        )
    return sorted(set(map(int, words)))
