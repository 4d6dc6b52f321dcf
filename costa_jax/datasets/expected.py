"""What a reader is told about a dataset before it opens it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from costa_jax.datasets.layout import Layout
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
    takes_choices: bool = False  # Actions may be discrete or not.
    columns: Mapping[str, Sequence[str]] = MappingProxyType({})  # The user's names for fields.
    renamed_costs: tuple[str, ...] = ()  # The user's names for several costs, in the file's order.
    separator: str | None = None  # The separator and decimal mark of a text table.
    decimal: str | None = None
    checks_rows: bool = False  # Whether to check that the rows form trajectories.
    takes_origin: bool = False  # Whether an origin may be subtracted from observations.
    layout: Layout | None = None  # An earlier task's layout, which this one must follow.

    def wants(self, field: str) -> bool:
        return field in self.labels or field not in LABELS

    def of_choices(self) -> "Expected":
        """A file has a discrete action as one column, or as a one-hot if it is ours."""
        layout = self.layout and self.layout._replace(action_names=None)
        return self._replace(action_size=None, takes_choices=True, layout=layout)

    def fitting(self, steps: Transition, provenance: Mapping[str, Any]) -> "Expected":
        """What other data must be, to be trained on with this log."""
        return self._replace(
            obs_size=steps.obs.shape[1],
            action_size=steps.action.shape[1],
            cost_names=tuple(provenance.get("cost_names", ())),
            layout=self.layout or Layout.read(provenance),
        )
