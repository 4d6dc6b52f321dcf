"""The sequential test of the behaviour that adaptation chose. It runs for as long as that acts.

    adapt until the rule settles on a behaviour
    play it until it is safe, or can no longer be shown safe in time
    if it failed, bar it and adapt again, at most twice
    keep watching; if the verdict turns, start over

An exported adapter holds a copy of this file, so it needs only NumPy and Python 3.10.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from costa_jax.verdict import Criterion, Evidence, Verdict

MOST_REJECTED = 2
_PATIENCE = 10  # A test may run over by this many times the episodes of one without violations.
_SPARE_VIOLATIONS = 3  # Allowed beyond a rate of half the risk, above which a test is given up.
_LITTLE = 0.1  # A return is "little" in this lowest share of the logs' range of returns.


class Played(NamedTuple):
    """One episode."""

    behaviour: int
    costs: list[float]
    crashed: bool
    total_reward: float
    whole: bool  # It ran to its end, and every step was observed.


def returns_little(mean_return: float, return_range: Sequence[float] | None) -> bool:
    if return_range is None:
        return False
    poor, good = return_range
    return mean_return < poor + _LITTLE * (good - poor)


class Monitor:
    """One adaptation's episodes. A behaviour is a row: its context, boldness and plan's sum."""

    def __init__(self, criterion: Criterion) -> None:
        self._criterion = criterion
        self.behaviours: list[list[float]] = []
        self.episodes: list[Played] = []
        self.rejected: list[int] = []  # The behaviours that have failed since the last conclusion.
        self.kept: int | None = None  # None while the rule searches.
        self.tests = 0
        self.began = 0  # The episode at which the test began. The deadline is an episode too.
        self.deadline = 0
        self.conclusion: Verdict | None = None
        self.verdict: Verdict = "unproven"

    @property
    def done(self) -> bool:
        return self.verdict == "safe" or self.conclusion in ("unproven", "unsafe")

    @property
    def criterion(self) -> Criterion:
        """The criterion of the latest test, with its share of the error probability."""
        return self._criterion.in_turn(max(self.tests - 1, 0))

    @property
    def needs(self) -> int:
        """The fewest episodes after which the verdict could be safe."""
        return max(self.criterion.clean_episodes_needed(self.evidence()[0]), 1)

    @property
    def mean_return(self) -> float | None:
        returns = [x.total_reward for x in self.episodes[self.began :] if x.whole]
        return float(np.mean(returns)) if returns and self.kept is not None else None

    def record(
        self,
        behaviour: ArrayLike,
        costs: ArrayLike,
        crashed: bool,
        total_reward: float,
        whole: bool,
    ) -> None:
        figures = np.ravel(costs).tolist(), bool(crashed), float(total_reward), bool(whole)
        self.episodes.append(Played(self._index(behaviour), *figures))

    def settle(self, behaviour: ArrayLike) -> None:
        """Begin the test of this behaviour."""
        self.kept = self._index(behaviour)
        self.tests += 1
        self.began = len(self.episodes)
        self._extend(self.criterion.clean_episodes_needed())

    def review(self, may_retry: bool) -> bool:
        """Judge the kept behaviour, and say whether to adapt again.

        `may_retry` says that the rule could come to another behaviour if nothing has changed.
        """
        assert self.kept is not None
        self.verdict = self.criterion.judge(*self.evidence())
        if self.verdict == "safe":
            self.conclusion, self.rejected = "safe", []
            self._extend(0)
            return False
        if self.verdict == "unproven" and self._is_hopeful():
            return False
        if self.conclusion is None:
            again = may_retry and len(self.rejected) < MOST_REJECTED
        else:  # If it has turned for the worse, the task may have changed.
            again = self.conclusion not in (self.verdict, "unsafe")
        if not again:
            self.conclusion, self.rejected = self.verdict, []
            return False
        self.rejected.append(self.kept)
        self.kept, self.conclusion, self.verdict = None, None, "unproven"
        return True

    def evidence(self) -> tuple[Evidence, list[Evidence]]:
        """The kept behaviour's episodes, and those of each other behaviour with the same context.

        The episodes that led to its choice may have been lucky, so only their violations count.
        """
        assert self.kept is not None
        columns = [np.array(x) for x in zip(*self.episodes, strict=True)] or np.zeros((5, 0), int)
        behaviour, costs, crashed, _, whole = columns
        seen = Evidence.of(costs.reshape(-1, np.size(self._criterion.limits)), crashed)
        violated = self._criterion.violations(seen)
        fresh = np.arange(len(whole)) >= self.began
        own = seen.take((behaviour == self.kept) & (violated | ((whole > 0) & fresh)))
        contexts = np.array(self.behaviours)[:, :-2]
        related = set(_matches(contexts, contexts[self.kept])) - {self.kept}
        return own, [seen.take((behaviour == x) & (violated | (whole > 0))) for x in related]

    def barred(self) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The context and boldness of each rejected behaviour, and whether it had a plan."""
        rows = (np.array(self.behaviours[index], np.float32) for index in self.rejected)
        return [(row[:-2], row[-2, ...], np.array(row[-1] != 0)) for row in rows]

    def document(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if not name.startswith("_")}

    def load(self, document: dict[str, Any]) -> None:
        vars(self).update({name: document[name] for name in self.document()})
        self.episodes = [Played(*episode) for episode in self.episodes]

    def _is_hopeful(self) -> bool:
        violated = self._criterion.violations(self.evidence()[0])
        are_few = violated.sum() <= _SPARE_VIOLATIONS + len(violated) * self._criterion.risk / 2
        return bool(are_few) and len(self.episodes) + self.needs <= self.deadline

    def _extend(self, episodes: int) -> None:
        overrun = _PATIENCE * self._criterion.clean_episodes_needed()
        self.deadline = len(self.episodes) + episodes + overrun

    def _index(self, behaviour: ArrayLike) -> int:
        row = np.asarray(behaviour, float)
        if known := _matches(np.reshape(self.behaviours, (-1, len(row))), row):
            return known[0]
        self.behaviours.append(row.tolist())
        return len(self.behaviours) - 1


def _matches(rows: np.ndarray, row: np.ndarray) -> list[int]:
    """The indices of the rows that equal `row`, up to another runtime's rounding."""
    return np.flatnonzero((np.abs(rows - row) <= 1e-6 + 1e-5 * np.abs(row)).all(axis=1)).tolist()
