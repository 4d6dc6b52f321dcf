"""An episode's cost limit, or a limit for each of several named costs.

Several costs have a last axis, in the order of their sorted names. One cost has no such axis.
"""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from costa_jax.config.schema import AdaptConfig
from costa_jax.config.settings import parse_limits
from costa_jax.datasets.transition import AnyArray, Transition
from costa_jax.errors import InputError
from costa_jax.verdict import Criterion, within

MOST_COSTS = 10
_LEAST_TOTAL = 1e-3


def in_limits(cost: AnyArray, limit: AnyArray) -> AnyArray:
    """A cost as a share of the limit, or itself at a limit of 0."""
    return cost / (limit + (limit == 0))


class Limit(NamedTuple):
    """Learners and rules see several costs as one, whose limit is `total`.

    The methods take NumPy or JAX arrays.
    """

    total: float
    each: dict[str, float]  # Empty for one cost.
    # If set, the limit holds for any so many steps in a row. An episode costs as its worst do.
    window: int | None = None

    @staticmethod
    def of(limit: "float | Mapping[str, float] | Limit") -> "Limit":
        """Several costs are put on the scale of the one whose limit is largest."""
        if isinstance(limit, Limit):
            return limit
        values = list(limit.values()) if isinstance(limit, Mapping) else [limit]
        numbers = np.asarray(values)
        if numbers.dtype.kind not in "iuf" or numbers.ndim > 1 or not _are_limits(numbers):
            raise InputError(f"a cost limit must be a finite number from 0, not {limit!r}")
        if not isinstance(limit, Mapping):
            return Limit(limit, {})
        if not 2 <= len(limit) <= MOST_COSTS or not all(isinstance(x, str) for x in limit):
            raise InputError(f"several costs need 2 to {MOST_COSTS} names, not {list(limit)}")
        each = {name: float(limit[name]) for name in sorted(limit)}
        return Limit(max(each.values()) or 1.0, each)

    @property
    def names(self) -> list[str]:
        return sorted(self.each)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one step's cost."""
        return (len(self.each),) if self.each else ()

    def within_any(self, window: int) -> "Limit":
        if isinstance(window, bool) or not isinstance(window, Integral) or not 0 < window <= 10**6:
            raise InputError(f"a cost window is 1 to 1,000,000 whole steps, not {window!r}")
        return self._replace(window=int(window))

    def changed(self, config: AdaptConfig) -> "Limit":
        """The limit that the settings ask for. `total` scales as the most tightened limit does."""
        asked = parse_limits(config.cost_limits)
        if not self.each:
            if asked:
                raise InputError("there is one cost here; set --cost-limit, not --cost-limits")
            total = self.total if config.cost_limit is None else Limit.of(config.cost_limit).total
            return self._replace(total=total)
        if config.cost_limit is not None or not asked.keys() <= self.each.keys():
            example = ",".join(f"{name}={limit:g}" for name, limit in self.each.items())
            raise InputError(f"there are several costs; set them as in --cost-limits {example}")
        each = self.each | asked
        ratios = [each[name] / old for name, old in self.each.items() if old]
        return Limit(max(self.total * min(ratios, default=1), _LEAST_TOTAL), each, self.window)

    def load(self, costs: AnyArray) -> AnyArray:
        """An episode's costs as one, which is within `total` only if each keeps its limit."""
        if not self.each:
            return costs
        limits = self._limits(costs)
        shares = in_limits(costs, limits) + ((limits == 0) & (costs > 0)) * 2
        return self.total * shares.max(axis=-1)

    def blend(self, costs: AnyArray) -> AnyArray:
        """Reduce a step's costs to one, for critics: the sum of their shares, times `total`."""
        if not self.each:
            return costs
        return self.total * in_limits(costs, self._limits(costs)).sum(axis=-1)

    def is_kept(self, costs: AnyArray) -> AnyArray:
        return within(self.load(costs), self.total)

    def is_costly(self, costs: AnyArray, steps: AnyArray) -> AnyArray:
        """Whether a step's costs [..., cost] would break each limit, if all `steps` had as much."""
        return costs * steps > (self._limits(costs) if self.each else self.total)

    def criterion(self, config: AdaptConfig) -> Criterion:
        """What makes a behaviour safe under this limit."""
        limits = [self.each[name] for name in self.names] or self.total
        return Criterion(limits, config.risk, 1 / config.candidates)

    def document(self) -> dict[str, Any]:
        """The limit's entries in a results file."""
        more = {"cost_limits": self.each, "cost_window": self.window}
        return {"cost_limit": self.total} | {name: x for name, x in more.items() if x}

    def __str__(self) -> str:
        named = ", ".join(f"{name} {limit:g}" for name, limit in self.each.items())
        return (named or f"{self.total:g}") + f" in any {self.window} steps" * bool(self.window)

    def _limits(self, like: AnyArray) -> AnyArray:
        arrays = getattr(like, "__array_namespace__", lambda: np)()
        return arrays.asarray([self.each[name] for name in self.names])


def _are_limits(numbers: np.ndarray) -> bool:
    return bool(np.all((numbers >= 0) & (numbers < 1e30)))


def columns(steps: Transition) -> AnyArray:
    """The steps' costs [..., cost], even if there is one."""
    return steps.cost if steps.cost.ndim == steps.obs.ndim else steps.cost[..., None]


def is_costly(steps: Transition) -> AnyArray:
    """Whether each step had any cost."""
    return (columns(steps) > 0).any(axis=-1)
