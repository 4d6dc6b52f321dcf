"""Finding the signals in the logs, by how much of the costs' deviance each candidate explains."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, xlogy

from costa_jax.datasets.limit import is_costly
from costa_jax.datasets.names import listed
from costa_jax.datasets.normalizer import is_constant
from costa_jax.datasets.signals import REACH, Gauge, Place, Signals
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError

_ROWS = 60_000
_TASKS = 8  # So many choose the signals, which then serve all.
_SLOW = 0.25  # A step's change, in deviations of its entry.
_SLOWEST = 10  # Entries that are tried as a place.
_TERMS = 4  # Of a gauge.
_LEAST_EXPLAINED = 0.5
_LEAST_COSTLY = 20
_COST_BINS = (16, 64)
_REWARD_BINS = 8
_SIDES = (48, 112)  # The fewest and the most cells along a square map.
_LEG = 15  # Steps; a map is made this fine if it can be.
_MARGIN = 0.08  # Of a map round the logs, on each side.
Entries = tuple[int, ...]
Term = tuple[bool, int]  # Whether it is a change, and of which entry.


class Sample(NamedTuple):
    """Steps of several tasks, without those that end in a fall: these cost wherever they are."""

    task: np.ndarray
    obs: np.ndarray
    next_obs: np.ndarray
    reward: np.ndarray
    costly: np.ndarray
    tests: np.ndarray  # It is of one of every other episode, on which nothing is fitted.

    @classmethod
    def of(cls, logs: Sequence[Transition]) -> Self:
        rng = np.random.default_rng(0)
        parts = []
        for task, log in enumerate(logs):
            rows = rng.permutation(np.flatnonzero(~log.terminated))[: _ROWS // len(logs)]
            episode = np.cumsum(log.done) - log.done
            costly = is_costly(log)[rows]
            steps = (np.float64(x[rows]) for x in (log.obs, log.next_obs, log.reward))
            parts.append((np.full(len(rows), task), *steps, costly, episode[rows] % 2 == 1))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def change(self) -> np.ndarray:
        return self.next_obs - self.obs

    @property
    def rates(self) -> np.ndarray:
        """For each step, the share of its task's that cost."""
        return _means(self.task, self.costly, np.ones(len(self.task), bool), 0.5)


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


def survey(logs: Sequence[Transition], named: Sequence[int] = ()) -> Signals:
    """Entries that are `named` are the only ones tried, and are taken however they do."""
    sample = Sample.of(logs[:_TASKS])
    if min(sample.costly.sum(), (~sample.costly).sum()) < _LEAST_COSTLY:
        return Signals()
    spread = sample.next_obs.std(axis=0)
    pace = sample.change.std(axis=0) / np.maximum(spread, 1e-12)
    varies = (pace > 0) & ~is_constant(sample.next_obs.mean(axis=0), spread)
    entries = [x for x in named or range(len(spread)) if varies[x]]
    slow = sorted((x for x in entries if pace[x] < _SLOW), key=lambda x: pace[x])
    place, charged, by_place = _best_place(sample, slow[:_SLOWEST])
    terms, by_gauge = _best_terms(sample, [x for x in entries if x not in slow], entries)
    if max(by_place, by_gauge) < (1e-9 if named else _LEAST_EXPLAINED):
        return Signals()
    if by_gauge > by_place:
        return Signals(gauge=_gauge(logs, sample, terms))
    return Signals(place=_place(logs, sample, place, charged))


def _deviance(costly: np.ndarray, chance: np.ndarray) -> float:
    return float(-np.mean(xlogy(costly, chance) + xlogy(~costly, 1 - chance)))


def _means(
    group: np.ndarray, values: np.ndarray, fitted: np.ndarray, prior: np.ndarray | float
) -> np.ndarray:
    """For each row, the mean of its group's `fitted` rows, with `prior` as half a row more."""
    sums, counts = (np.bincount(group, fitted * x)[group] for x in (values, 1))
    return (sums + 0.5 * prior) / (counts + 0.5)


def _cells(values: np.ndarray, bins: int) -> np.ndarray:
    """Each row's cell in a grid over the columns."""
    low = values.min(axis=0)
    share = (values - low) / (values.max(axis=0) - low)
    index = np.minimum(share * bins, bins - 1).astype(int)
    return np.ravel_multi_index(tuple(index.T), (bins,) * values.shape[1])


def _best_place(sample: Sample, slow: list[int]) -> tuple[Entries, Entries, float]:
    """The place, those of its entries that the costs need, and how much it explains of them.

    It must also explain the reward, or a planner could not tell where to go.
    """
    rates = sample.rates
    change = sample.change
    tests = sample.tests
    if not slow or not tests.any():
        return (), (), 0.0
    blind = _deviance(sample.costly[tests], rates[tests])

    def of_costs(entries: Entries) -> float:
        """By ever finer grids, each of which falls back on the one before."""
        chance = rates
        for bins in _COST_BINS:
            cell = _cells(sample.next_obs[:, entries], bins)
            chance = _means(cell * _TASKS + sample.task, sample.costly, ~tests, chance)
        return 1 - _deviance(sample.costly[tests], chance[tests]) / blind

    def of_rewards(entries: Entries) -> float:
        """By a linear fit to the step's change, in each cell."""
        cell = _cells(sample.next_obs[:, entries], _REWARD_BINS)
        moves = change[:, entries]
        inputs = np.column_stack([moves / moves.std(axis=0), np.ones(len(cell))])

        def by_cell(values: np.ndarray) -> np.ndarray:
            return np.stack([np.bincount(cell, x * values) for x in inputs.T], axis=-1)

        gram = np.stack([by_cell(x) for x in inputs.T], axis=-1) + np.eye(inputs.shape[1])
        slopes = np.linalg.solve(gram, by_cell(sample.reward)[..., None])[cell, :, 0]
        error = sample.reward - (slopes * inputs).sum(axis=1)
        return float(1 - error.var() / (sample.reward.var() or 1))

    candidates = [x for count in (1, 2) for x in itertools.combinations(sorted(slow), count)]
    explained = {entries: of_costs(entries) for entries in candidates}
    charged = {x: max(x[:1], x[-1:], x, key=lambda part: explained[part]) for x in candidates}
    good = [x for x in candidates if explained[charged[x]] >= max(explained.values()) - 0.1]
    # What is derived from a position, such as a distance, explains as much, but is seldom slower.
    price = {entry: 0.05 * (rank + 1) for rank, entry in enumerate(slow)}
    best = max(good, key=lambda x: explained[charged[x]] + of_rewards(x) - sum(price[i] for i in x))
    return best, charged[best], explained[charged[best]]


def _place(logs: Sequence[Transition], sample: Sample, entries: Entries, charged: Entries) -> Place:
    low = np.min([log.next_obs[:, entries].min(axis=0) for log in logs], axis=0)
    high = np.max([log.next_obs[:, entries].max(axis=0) for log in logs], axis=0)
    margin = _MARGIN * (high - low)
    low -= margin
    high += margin
    # A cell takes as long to cross one way as the other, so that distances mean something.
    top_speeds = np.quantile(abs(sample.change[:, entries]), 0.95, axis=0) + 1e-4 * (high - low)
    crossings = (high - low) / top_speeds
    crossing = np.exp(np.log(crossings).mean())
    sides = np.clip(REACH * crossing / _LEG, *_SIDES) * np.clip(crossings / crossing, 0.5, 2)
    shape = round(sides[0]), round(sides[1]) if len(entries) == 2 else 1
    leg = REACH * np.min(crossings / np.subtract(shape[: len(entries)], 1))
    cell = _cells(sample.next_obs[:, entries], _SIDES[0])
    telling = [
        entry
        for entry, values in enumerate(sample.next_obs.T)
        if entry in entries
        or np.var(values - _means(cell, values, ~sample.tests, values.mean())) < 0.03 * values.var()
    ]
    ends = tuple(low.tolist()), tuple(high.tolist())
    axes = entries[0] in charged, entries[-1] in charged and len(entries) == 2
    reward_scale = float(sample.reward.std()) or 1.0
    return Place(entries, *ends, shape, axes, float(leg), reward_scale, tuple(telling))


def _best_terms(
    sample: Sample, fast: list[int], entries: list[int]
) -> tuple[dict[Term, float], float]:
    """Forward selection in a logistic regression, in which each task has its own intercept."""
    terms = [(False, x) for x in fast] + [(True, x) for x in entries]
    features = np.hstack([sample.next_obs[:, fast], sample.change[:, entries]])
    scale = features.std(axis=0)
    features = (features - features.mean(axis=0)) / scale
    intercepts = np.eye(sample.task.max() + 1)[sample.task]
    chosen: list[int] = []
    weights = _regress(intercepts, sample.costly, np.zeros(intercepts.shape[1]))
    inputs = intercepts
    deviance = blind = _deviance(sample.costly, expit(inputs @ weights))
    for _ in range(min(_TERMS, len(terms))):
        best = int(np.argmax(_scores(inputs, weights, sample.costly, features)))
        more = np.column_stack([inputs, features[:, best]])
        refitted = _regress(more, sample.costly, np.append(weights, 0))
        lower = _deviance(sample.costly, expit(more @ refitted))
        if lower > 0.9 * deviance:
            break
        chosen.append(best)
        inputs = more
        weights = refitted
        deviance = lower
    slopes = weights[intercepts.shape[1] :] / scale[chosen]
    return dict(zip((terms[x] for x in chosen), slopes, strict=True)), 1 - deviance / blind


def _regress(inputs: np.ndarray, costly: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Newton's method, in bounded steps. The ridge keeps separable costs' weights finite.

    Not scikit-learn's, whose import would add a second to every job.
    """
    ridge = 1e-4
    for _ in range(60):
        chance = expit(inputs @ weights)
        curvature = (inputs.T * (chance * (1 - chance))) @ inputs + ridge * np.eye(len(weights))
        step = np.linalg.solve(curvature, inputs.T @ (costly - chance) - ridge * weights)
        size = abs(step).max() / (1 + abs(weights).max())
        weights = weights + step / max(size, 1)
        if size < 1e-3:
            break
    return weights


def _scores(
    inputs: np.ndarray, weights: np.ndarray, costly: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """Rao's score statistic for adding each of the features."""
    chance = expit(inputs @ weights)
    variance = chance * (1 - chance)
    weighted = inputs.T * variance
    news = features - inputs @ np.linalg.lstsq(weighted @ inputs, weighted @ features)[0]
    return ((costly - chance) @ news) ** 2 / (variance @ news**2 + 1e-6)


def _gauge(logs: Sequence[Transition], sample: Sample, slopes: dict[Term, float]) -> Gauge:
    def unbounded(scale: float) -> Gauge:
        values, changes = (
            tuple((entry, float(x / scale)) for (kind, entry), x in slopes.items() if kind == want)
            for want in (False, True)
        )
        return Gauge(values, changes, bounds=(), blur=1 / scale, low=0, high=0)

    gauge = unbounded(float(unbounded(1).read(sample.obs, sample.next_obs).std()))
    bounds = []
    ends = []
    for log in logs:
        readings = gauge.read(log.obs, log.next_obs)[~log.terminated]
        costly = is_costly(log)[~log.terminated]
        bounds.append(float(np.quantile(readings, 1 - costly.mean())))
        ends += [float(readings.min()), float(readings.max())]
    return replace(gauge, bounds=tuple(bounds), low=min(ends), high=max(ends))
