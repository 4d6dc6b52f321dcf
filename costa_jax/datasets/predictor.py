"""A cheap model of how each row follows from the one before: a robust linear regression."""

from typing import NamedTuple, Self

import numpy as np

from costa_jax.datasets.rows import Rows, in_pieces

SAMPLE = 8192  # The most steps to fit or to compare.
LEAST_STEPS = 30
_MOST_ENTRIES = 256
_STEPS_PER_INPUT = 10
_FAR = 4  # In spreads. Inputs are clipped to this, and steps beyond it are not fitted.


def thinned(rows: np.ndarray, count: int = SAMPLE) -> np.ndarray:
    """At most `count` of the rows, at random, since a stride could align with the episodes."""
    if len(rows) <= count:
        return rows
    return rows[np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))]


def spread_of(values: np.ndarray) -> np.ndarray:
    """The width [entry] that holds most values. It is 0 only for a constant."""
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    return np.where(high > low, high - low, np.ptp(values, axis=0))


class Predictor(NamedTuple):
    """It predicts the `entries` that vary, and measures each in its spread."""

    obs: np.ndarray
    action: np.ndarray
    entries: np.ndarray
    centre: np.ndarray  # This and `spread` cover the entries, and then the actions.
    spread: np.ndarray
    weights: np.ndarray  # [input and 1, entry]
    usual_error: np.ndarray  # [entry]; nine steps in ten have less.

    @classmethod
    def fit(cls, obs: np.ndarray, action: np.ndarray, rows: np.ndarray) -> Self:
        """Fit the steps from these `rows` to the next ones."""
        rows = thinned(rows)
        both = np.append(rows, rows + 1)
        entries = thinned(np.flatnonzero(np.ptp(obs[both], axis=0) > 0), _MOST_ENTRIES)
        inputs = np.hstack([obs[both][:, entries], action[both, :_MOST_ENTRIES]], dtype=float)
        spread = spread_of(inputs)
        scales = np.median(inputs, axis=0), np.where(spread > 0, spread, 1)
        blank = np.zeros((inputs.shape[1] + 1, len(entries)))
        return cls(obs, action, entries, *scales, blank, np.ones(len(entries))).refitted(rows, 1)

    def refitted(self, rows: np.ndarray, lag: int) -> Self:
        """The model refitted to predict the rows that come `lag` after these."""
        model = self._replace(weights=0 * self.weights)
        x, change = model._inputs(rows), model.changes(rows, rows + lag)
        kept = np.all(abs(x) < _FAR, axis=1) & np.all(abs(change) < _FAR, axis=1)
        if kept.sum() < _STEPS_PER_INPUT * x.shape[1]:  # Too few for more than "nothing changes".
            return model._replace(usual_error=_usual(change, change))
        for _ in range(2):  # The second fit leaves out the worst rows, which may not be real steps.
            gram = x[kept].T @ x[kept] + 1e-3 * np.eye(x.shape[1])
            weights = np.linalg.solve(gram, x[kept].T @ change[kept])
            model = model._replace(
                weights=weights, usual_error=_usual(change - x @ weights, change)
            )
            misfit = model._misfit(change - x @ weights)
            kept &= misfit <= np.quantile(misfit[kept], 0.85)
        return model

    def changes(self, rows: np.ndarray, later: np.ndarray) -> np.ndarray:
        return self._scaled(self.obs[later]) - self._scaled(self.obs[rows])

    def errors(self, rows: np.ndarray, later: np.ndarray) -> np.ndarray:
        """How far [row, entry] the `later` rows are from where these rows' actions should lead."""
        return self.changes(rows, later) - self._inputs(rows) @ self.weights

    def misfit(self, rows: np.ndarray, later: np.ndarray) -> np.ndarray:
        """The errors as one number for each row."""
        return self._misfit(self.errors(rows, later))

    def _misfit(self, errors: np.ndarray) -> np.ndarray:
        return np.log1p(abs(errors) / self.usual_error).sum(axis=1) / max(len(self.entries), 1)

    def _scaled(self, obs: np.ndarray) -> np.ndarray:
        count = len(self.entries)
        return (obs[:, self.entries] - self.centre[:count]) / self.spread[:count]

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        count = len(self.entries)
        action = (self.action[rows, :_MOST_ENTRIES] - self.centre[count:]) / self.spread[count:]
        inputs = np.column_stack([self._scaled(self.obs[rows]), action, np.ones(len(rows))])
        return inputs.clip(-_FAR, _FAR)


def follow_on(rows: Rows, last: np.ndarray, breaks: np.ndarray) -> np.ndarray | None:
    """Whether the motion continues after each of the rows `last`, or None if it cannot tell."""
    inside = np.flatnonzero(~breaks[:-1])
    if "step" in rows:
        return rows["step"][last + 1] > rows["step"][last]
    if "next_obs" in rows and rows.equal("next_obs", inside, "obs", inside + 1).all():
        return rows.equal("next_obs", last, "obs", last + 1)
    if len(inside) < LEAST_STEPS or rows["obs"].ndim > 2:
        return None
    model = Predictor.fit(rows["obs"], rows["action"], inside)
    worst = in_pieces(lambda x: model.misfit(x, x + 1), inside).max()
    return in_pieces(lambda x: model.misfit(x, x + 1), last) <= 1.2 * worst


def _usual(errors: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """The 90th percentile of the errors, with a floor so that rounding does not decide it."""
    error, change = (np.quantile(abs(x), 0.9, axis=0) for x in (errors, changes))
    return np.maximum(error, np.where(change > 0, change / 50, 0.01))
