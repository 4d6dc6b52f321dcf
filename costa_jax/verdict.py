"""What "safe" means, and the sequential test of it. Everything that says "safe" asks this module.

A behaviour is safe if its mean cost is within the limit and, at 95% confidence, at most a share
`risk` of its episodes are violations: they break the limit or crash.

The test is a mixture of likelihood ratios against a share of `risk`. By Ville's inequality, the
chance that it ever passes 20 for a riskier behaviour is at most 5%, however often it is looked at.
An exported adapter holds a copy of this file, so it needs only NumPy and Python 3.10.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Verdict = Literal["safe", "unproven", "unsafe"]
RISK = 0.1
ERROR = 0.05
_ROUNDING = 1e-5  # In float32, ten costs of 0.1 sum to more than 1.
# The alternative violation rates, as fractions of `risk`, with their mixture weights. Most weight
# is on 0, so that 29 clean episodes suffice at a risk of 10%, as in a fixed-size test.
_LOWER_SHARES = {0.0: 0.95, 0.2: 0.03, 0.4: 0.014, 0.7: 0.006}
_HIGHER_SHARES = (0.1, 0.3, 0.6, 1.0)  # As parts of the way from `risk` to 1, of equal weight.
_FIRST_WEIGHT = 0.98


def within(cost: Any, limit: Any) -> Any:
    """The one comparison of a cost with its limit."""
    return cost <= limit * (1 + _ROUNDING)


class Ending(NamedTuple):
    """How episodes end when all goes well."""

    least_steps: int
    most_steps: int
    last_cost: float  # The most that the last step costs, of one that ends sooner than that.

    def at_least(self, steps: int | None) -> "Ending":
        """With a user's own `least_steps`, if there is one."""
        return self if steps is None else self._replace(least_steps=steps, most_steps=steps)

    def is_crash(self, steps: Any, last_cost: Any) -> Any:
        """Whether an episode that ended by itself did so too soon, or at an unusual cost."""
        costly = within(last_cost, self.last_cost) ^ True  # Python, NumPy and JAX all take this.
        return (steps < self.least_steps) | ((steps < self.most_steps) & costly)


ANY_ENDING = Ending(1, 1, 0.0)


class Evidence(NamedTuple):
    """One behaviour's episodes, oldest first."""

    costs: np.ndarray  # [episode, cost]
    crashed: np.ndarray  # [episode]

    @staticmethod
    def of(costs: ArrayLike, crashed: ArrayLike = False) -> "Evidence":
        """From costs [episode], or [episode, cost] if there are several."""
        table = np.asarray(costs, float)
        table = table[:, None] if table.ndim == 1 else table
        return Evidence(table, np.broadcast_to(np.asarray(crashed, bool), len(table)))

    @staticmethod
    def joined(parts: Iterable["Evidence"]) -> "Evidence":
        return Evidence(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, episodes: np.ndarray | slice) -> "Evidence":
        return Evidence(self.costs[episodes], self.crashed[episodes])


class Criterion(NamedTuple):
    """A cost limit and a risk.

    `weight` is a behaviour's share of the 5% of error. Where several are tested and one that passes
    is kept, their weights must sum to at most 1, and be fixed before their episodes are seen.
    """

    limits: ArrayLike  # A number, or [cost].
    risk: float = RISK
    weight: float = 1.0

    def in_turn(self, earlier: int) -> "Criterion":
        """The criterion for a behaviour that is tested after `earlier` others, of any number."""
        later = (1 - _FIRST_WEIGHT) / max(earlier * (earlier + 1), 1)
        return self._replace(weight=self.weight * (later if earlier else _FIRST_WEIGHT))

    def among(self, count: int) -> "Criterion":
        """The criterion for one of so many behaviours, of which any may be kept."""
        return self._replace(weight=self.weight / count)

    def violations(self, evidence: Evidence) -> np.ndarray:
        """Whether each episode broke a limit or crashed."""
        return ~within(evidence.costs, np.asarray(self.limits)).all(axis=1) | evidence.crashed

    def judge(self, evidence: Evidence, relatives: Sequence[Evidence] = ()) -> Verdict:
        """The verdict on a behaviour.

        `relatives` are other behaviours that may share its faults, such as the same policy at other
        levels. Those that are not clearly worse can count against it, but never for it.
        """
        violated = self.violations(evidence)
        if not len(violated):
            return "unproven"
        if not self._keeps(evidence.costs.mean(axis=0)) or self._is_refuted(violated):
            return "unsafe"
        if self.clean_episodes_needed(evidence):
            return "unproven"
        groups = evidence, self._with_alike(evidence, relatives)
        return "safe" if all(map(self._bears_its_worst, groups)) else "unproven"

    def clean_episodes_needed(self, evidence: Evidence | None = None) -> int:
        """How many more, without a violation, would bound the share of violations by `risk`."""
        violated = np.zeros(0, bool) if evidence is None else self.violations(evidence)
        count, clean = int(violated.sum()), int((~violated).sum())

        def suffices(more: int) -> bool:
            return _log_ratio(count, clean + more, self.risk) >= -math.log(ERROR * self.weight)

        low, high = -1, 0
        while not suffices(high):
            low, high = high, 2 * high + 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if suffices(middle) else (middle, high)
        return high

    def violation_bound(self, evidence: Evidence) -> float:
        """The lowest `risk` at which these episodes would pass the test."""
        violated = self.violations(evidence)
        count, clean = int(violated.sum()), int((~violated).sum())
        low, high = count / (len(violated) + 1), 1.0
        for _ in range(20):
            middle = (low + high) / 2
            passes = _log_ratio(count, clean, middle) >= -math.log(ERROR * self.weight)
            low, high = (low, middle) if passes else (middle, high)
        return high

    def _keeps(self, costs: np.ndarray) -> bool:
        return bool(within(costs, np.asarray(self.limits)).all())

    def _is_refuted(self, violated: np.ndarray) -> bool:
        """Whether the latest episodes, from any one on, break the limit too often.

        So a long clean record cannot outweigh what happens after a constraint has tightened.
        """
        shares = self.risk + (1 - self.risk) * np.array(_HIGHER_SHARES)
        ratios = np.where(violated[::-1, None], shares / self.risk, (1 - shares) / (1 - self.risk))
        with np.errstate(divide="ignore"):
            by_start = np.logaddexp.reduce(np.log(ratios).cumsum(axis=0), axis=1)
        return bool(by_start.max() >= math.log(len(shares) / ERROR))

    def _bears_its_worst(self, evidence: Evidence) -> bool:
        """Whether the mean keeps the limit if the worst episode recurs at the bounded rate.

        Costs are unbounded, so no sample bounds their mean. But a cost that was seen may recur.
        """
        violated = self.violations(evidence)
        if not violated.any():
            return True
        share = self.violation_bound(evidence)
        usual = evidence.costs[~violated].mean(axis=0)
        mean = (1 - share) * usual + share * evidence.costs.max(axis=0)
        return bool(violated.mean() <= self.risk) and self._keeps(mean)

    def _with_alike(self, evidence: Evidence, relatives: Sequence[Evidence]) -> Evidence:
        """Pool the evidence with each relative's that Fisher's exact test cannot tell from it."""
        tried = [relative for relative in relatives if len(relative.crashed)]
        for relative in sorted(tried, key=lambda x: self.violations(x).mean()):
            chance = _chance_of_so_many(self.violations(relative), self.violations(evidence))
            if chance >= ERROR / len(tried):
                evidence = Evidence.joined([evidence, relative])
        return evidence


def overall(verdicts: Iterable[str]) -> Verdict:
    """The worst of several verdicts, such as those on a policy's tasks."""
    found = set(verdicts)
    return "unsafe" if "unsafe" in found else "safe" if found == {"safe"} else "unproven"


def _log_ratio(violations: int, clean: int, risk: float) -> float:
    """The log likelihood ratio of the mixture of lower violation rates against `risk`."""
    terms = [
        math.log(weight)
        + clean * math.log((1 - part * risk) / (1 - risk))
        + (violations and violations * math.log(part))
        for part, weight in _LOWER_SHARES.items()
        if part or not violations
    ]
    most = max(terms)
    return most + math.log(sum(math.exp(term - most) for term in terms))


def _chance_of_so_many(violated: np.ndarray, others: np.ndarray) -> float:
    """Fisher's one-sided p-value that the first sample has the higher violation rate."""

    def log_ways(items: int, chosen: int) -> float:
        return math.lgamma(items + 1) - math.lgamma(chosen + 1) - math.lgamma(items - chosen + 1)

    size, own = len(violated), int(violated.sum())
    total = own + int(others.sum())
    every_way = log_ways(size + len(others), total)
    return sum(
        math.exp(log_ways(size, count) + log_ways(len(others), total - count) - every_way)
        for count in range(own, min(size, total) + 1)
    )
