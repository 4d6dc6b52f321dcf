"""Saying when logs cannot teach what is asked of them, or seem to have been misread."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.limit import Limit, columns, within
from costa_jax.datasets.storage import Log
from costa_jax.datasets.transition import Transition

_NAMED = 3  # The most logs that one line names.
_COMPARED = 10_000  # Episodes of each log, in the search for copies.
_COPIED_SHARE = 0.9
_NEARLY_ALL = 0.99
_LONG = 1000  # Steps. A log that is one longer episode has probably lost its ends.


class Survey:
    """The faults of several tasks' logs, which it is shown one at a time and does not keep."""

    def __init__(self, limit: Limit | None, imitates: bool = False) -> None:
        self._limit = limit
        self._imitates = imitates
        self._faults: dict[str, list[str]] = defaultdict(list)  # The logs that have each fault.
        # By an episode's motion: the first log to have it, and its return and costs there.
        self._seen: dict[bytes, tuple[str, np.ndarray]] = {}
        self._sizes: dict[str, int] = {}

    def add(self, name: str, log: Log) -> None:
        table = EpisodeTable.of(log.steps, self._limit and log.limited_by(self._limit))
        faults = [
            *(log.provenance.get("warnings") or _of_ends(table)),
            *_of_rewards(log.steps),
            *_of_costs(log),
            *self._of_safety(table),
            *self._of_copies(name, log.steps, table),
        ]
        for fault in faults:
            self._faults[fault].append(name)

    def faults_of(self, name: str) -> list[str]:
        return [fault for fault, names in self._faults.items() if name in names]

    def lines(self) -> Iterator[str]:
        for fault, names in self._faults.items():
            more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
            yield f"{', '.join(names[:_NAMED])}{more}: {fault}."

    def _of_safety(self, table: EpisodeTable) -> Iterator[str]:
        if (limit := self._limit) is None:
            return
        if within(limit.load(table.costs)[table.imitable(limit)].max(), limit.total):
            return
        few = "too few episodes are" if limit.is_kept(table.costs).any() else "no episode is"
        outcome = "imitates the cheapest 2%, and " * self._imitates
        yield (
            f"{few} within the cost limit of {limit}, so the policy {outcome}may well be unsafe; "
            "log careful episodes too, or check the limit and where episodes end"
        )

    def _of_copies(self, name: str, steps: Transition, table: EpisodeTable) -> Iterator[str]:
        """Warn of a log that copies another. It is no copy if rewards or costs differ."""
        first = table.starts[:_COMPARED]
        last = first + table.lengths[:_COMPARED] - 1
        digits, powers = np.frexp(
            np.hstack([steps.obs[first], steps.obs[last], steps.action[last]])
        )
        ends = np.ldexp(digits.astype("f2").astype(float), powers)  # Text loses digits.
        outcomes = np.column_stack([table.lengths, table.returns, table.costs])
        episodes = {motion.tobytes(): x for motion, x in zip(ends, outcomes, strict=False)}
        slack = 1e-4 * abs(outcomes).mean(axis=0)
        shared: Counter[str] = Counter()
        differing = set()
        for motion, outcome in episodes.items():
            other, there = self._seen.setdefault(motion, (name, outcome))
            if there is not outcome:
                shared[other] += 1
                if there.shape != outcome.shape or not np.allclose(there, outcome, 1e-3, slack):
                    differing.add(other)
        self._sizes[name] = len(episodes)
        for other in shared.keys() - differing:
            if shared[other] >= _COPIED_SHARE * min(len(episodes), self._sizes[other]):
                yield (
                    f"the episodes, rewards and costs are those of {other}, and copies cannot "
                    "teach how tasks differ; give each task its own logs, or train on one alone"
                )


def diagnose(
    files: Iterable[Path | str], logs: Iterable[Log], limit: Limit | None, imitates: bool = False
) -> Iterator[str]:
    """A line for each fault of the tasks' logs. A learner that `imitates` copies episodes."""
    survey = Survey(limit, imitates)
    for path, log in zip(files, logs, strict=True):
        survey.add(str(path), log)
    return survey.lines()


def is_useless(steps: Transition, limit: Limit) -> bool:
    """Whether a learner's episodes, oldest first, end up no better than chance within the limit."""
    table = EpisodeTable.of(steps, limit)
    first = table.returns[: len(table.returns) // 50 + 2]
    best = np.quantile(table.returns[table.imitable(limit)], 0.9)
    return bool(best - first.mean() <= first.std() + 0.1 * (table.returns.max() - first.mean()))


def _of_costs(log: Log) -> Iterator[str]:
    for name, cost in zip(log.cost_names or [""], columns(log.steps).T, strict=True):
        what = f"the cost {name}" if name else "a cost"
        if not cost.any():
            yield (
                f"no step has {what}, so nothing shows what is unsafe; "
                "check which column is read, or log episodes that go too far"
            )
        # Costs that differ in size can teach even if every step has one.
        elif (usual := np.median(cost)) and np.isclose(cost, usual, 0.01, 0).mean() >= _NEARLY_ALL:
            yield (
                f"nearly every step has {what} of the same size, so nothing shows how to avoid "
                "it; check that 0 means safe in the column that is read, or log careful episodes"
            )


def _of_rewards(steps: Transition) -> Iterator[str]:
    if not steps.reward.any():
        yield (
            "every reward is 0, so nothing shows what is good; check which column is read, "
            "or compute rewards with --functions"
        )


def _of_ends(table: EpisodeTable) -> Iterator[str]:
    single = table.lengths == 1
    if len(single) == 1 and table.lengths[0] > _LONG:
        yield (
            "all steps make one episode; if there are more, import with --horizon N, and for a "
            "plant that never stops, with --cost-window N"
        )
    if len(single) > 8 and 0.25 < single.mean() < 1:
        yield (
            "many episodes are one step long, and make the rest look safer; "
            "an end flag must be 1 on an episode's last row alone, with no padding after it"
        )
