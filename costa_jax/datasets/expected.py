"""What a reader is told about a dataset before it opens it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from costa_jax.datasets.transition import Transition

LABELS = ("reward", "cost")


class Expected(NamedTuple):
    """What is known of the environment that a dataset is from, and what its reader needs."""

    obs_size: int | None = None
    action_size: int | None = None
    horizon: int | None = None
    cost_names: tuple[str, ...] | None = None  # Empty for one cost.
    labels: tuple[str, ...] = LABELS  # The others are not read, and come back as zeros.
    needs_episodes: bool = True  # If not, a file with next observations may lack time-outs.
    takes_pictures: bool = False  # Observations may be uint8 [N, height, width, channel].
    obs_key: str | None = None  # The entry to read, where observations are dictionaries.
    discrete: bool = False
    columns: Mapping[str, Sequence[str]] = MappingProxyType({})  # The user's names for fields.
    renamed_costs: tuple[str, ...] = ()  # The user's names for several costs, in the file's order.

    def wants(self, field: str) -> bool:
        return field in self.labels or field not in LABELS

    def fitting(self, steps: Transition, cost_names: Sequence[str] | None = None) -> "Expected":
        """What other tasks' data must be, to be trained on with these steps."""
        return self._replace(
            obs_size=steps.obs.shape[1],
            action_size=steps.action.shape[1],
            cost_names=self.cost_names if cost_names is None else tuple(cost_names),
        )
