"""What the logs show of their tasks' rewards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata

from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.normalizer import standard_scores
from costa_jax.datasets.transition import AnyArray, Transition

_TASKS = 8
_ROWS = 3000  # Of each task.
_BENDS = 128  # Random features of the regression.
_LEAST_GAP = 0.002  # As a share of the rewards' variance.


@dataclass(frozen=True)
class Payoffs:
    differ: bool  # The same step has different rewards in different tasks.
    mean: float  # The mean reward of a step.
    deviation: float
    returns: tuple[float, ...]  # The 90th percentile of each task's safe returns.

    @classmethod
    def of(cls, logs: Sequence[Transition], limit: Limit, may_differ: bool = True) -> Self:
        rewards = np.concatenate([log.reward for log in logs], dtype=float)
        tables = (EpisodeTable.of(log, limit) for log in logs)
        returns = tuple(float(np.quantile(x.returns[x.imitable(limit)], 0.9)) for x in tables)
        differ = may_differ and rewards_differ(logs)
        return cls(differ, float(rewards.mean()), float(rewards.std()) or 1, returns)

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, "returns": tuple(stored["returns"])})

    def standardize(self, reward: AnyArray) -> AnyArray:
        return (reward - self.mean) / self.deviation


def rewards_differ(logs: Sequence[Transition]) -> bool:
    """Whether a step's true task predicts its reward better than the task that its state suggests.

    Separate fits would beat a shared one in any case, since each has less to learn.
    """
    rng = np.random.default_rng(0)
    picked = [(log, rng.integers(len(log.reward), size=_ROWS)) for log in logs[:_TASKS]]
    inputs = np.vstack([_inputs(log, rows) for log, rows in picked])
    reward = np.hstack([log.reward[rows] for log, rows in picked]).astype(float)
    tests = np.hstack([np.cumsum(log.done)[rows] % 2 == 1 for log, rows in picked])
    if tests.all() or not tests.any():
        return False
    inputs = np.hstack([inputs, rankdata(inputs, axis=0)])  # Ranks resolve where steps crowd.
    inputs = standard_scores(inputs)
    bends = np.abs(inputs @ rng.normal(size=(inputs.shape[1], _BENDS)) / np.sqrt(inputs.shape[1]))
    features = np.column_stack([inputs, bends, np.ones(len(inputs))])

    def fit(rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Ridge regression. Not scikit-learn's, whose import would add a second to every job."""
        own = features[rows & ~tests]
        gram = own.T @ own + 10 * np.eye(own.shape[1])
        return features @ np.linalg.solve(gram, own.T @ targets[rows & ~tests])

    everywhere = np.ones(len(reward), bool)
    residual = reward - fit(everywhere, reward)
    task = np.repeat(np.arange(len(picked)), _ROWS)
    lookalike = fit(everywhere, np.eye(len(picked))[task]).argmax(axis=1)

    def error(groups: np.ndarray) -> float:
        explained = sum((groups == x) * fit(groups == x, residual) for x in np.unique(groups))
        return float(np.mean((residual - explained)[tests] ** 2))

    told = error(task)
    untold = min(error(lookalike), error(0 * task))
    return bool(untold > 1.5 * told + _LEAST_GAP * reward.var())


def _inputs(log: Transition, rows: np.ndarray) -> np.ndarray:
    action = np.clip(log.action[rows], -1, 1)
    change = log.next_obs[rows] - log.obs[rows]
    return np.hstack([log.next_obs[rows], change, action, action**2], dtype=float)
