"""How many earlier steps help to predict the next, as under noise, dead time or hidden state."""

from collections.abc import Sequence

import numpy as np

from costa_jax.datasets.normalizer import standard_scores
from costa_jax.datasets.transition import Transition

_LENGTHS = (0, 2, 4, 8)
_MOST_INPUTS = 128
_ROWS = 12_000
_TASKS = 8
_BENDS = 192
_NEGLIGIBLE = 0.01  # A squared error, as a share of the variance of a step's change.
_LEAST_GAIN = 0.1  # The share of the typical entry's squared error that a longer one must remove.


def useful_history(logs: Sequence[Transition]) -> int:
    """By ridge regressions on random features of the present, tested on held-out episodes."""
    rng, logs = np.random.default_rng(0), logs[:_TASKS]
    parts = []
    for log in logs:
        episode = np.cumsum(log.done) - log.done
        rows = rng.permutation(len(episode))[: _ROWS // len(logs)]
        earlier = np.maximum(rows[:, None] - np.arange(_LENGTHS[-1] + 1), 0)
        whole = (
            (episode[earlier[:, -1]] == episode[rows]) & (rows >= _LENGTHS[-1]) & ~log.done[rows]
        )
        rows, earlier = rows[whole], earlier[whole]
        steps = np.concatenate([log.obs[earlier], log.action[earlier].clip(-1, 1)], axis=-1)
        parts.append((steps, log.next_obs[rows] - log.obs[rows], episode[rows] % 3 == 0))
    steps, change, tests = map(np.concatenate, zip(*parts, strict=True))
    if min(tests.sum(), (~tests).sum()) < _BENDS + _MOST_INPUTS:
        return 0
    present, change = standard_scores(steps[:, 0]), standard_scores(change)
    bends = np.abs(
        present @ rng.normal(size=(present.shape[1], _BENDS)) / present.shape[1] ** 0.5
        + rng.normal(size=_BENDS)
    )

    def errors(length: int) -> np.ndarray:
        past = standard_scores((steps[:, 1 : length + 1] - steps[:, :1]).reshape(len(steps), -1))
        inputs = np.column_stack([present, bends, past, np.ones(len(steps))])
        fitted = inputs[~tests]
        weights = np.linalg.solve(
            fitted.T @ fitted + np.eye(fitted.shape[1]), fitted.T @ change[~tests]
        )
        return np.mean((inputs[tests] @ weights - change[tests]) ** 2, axis=0) + _NEGLIGIBLE

    best, least = 0, errors(0)
    for length in _LENGTHS[1:]:
        if (length + 1) * steps.shape[-1] <= _MOST_INPUTS:
            error = errors(length)
            if np.median(error / least) < 1 - _LEAST_GAIN:
                best, least = length, error
    return best
