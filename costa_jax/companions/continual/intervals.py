"""Intervals that cover with few runs, where a bootstrap's are far too narrow."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

CONFIDENCE = 0.9


def welch_interval(
    figure: Callable[..., float], samples: Sequence[np.ndarray]
) -> list[float] | None:
    """Of a figure of the means of independent samples [run, ...]; for one mean, Student's.

    Each sample's variance is the jackknife's. One run has none, and gives no interval.
    """
    means = [sample.mean(axis=0) for sample in samples if len(sample) > 1]
    if len(means) < len(samples) or not np.isfinite(centre := figure(*means)):
        return None

    def variance(index: int) -> float:
        sample = samples[index]
        without_each = (sample.sum(axis=0) - sample) / (len(sample) - 1)
        figures = [figure(*means[:index], x, *means[index + 1 :]) for x in without_each]
        return (len(sample) - 1) * float(np.var(figures))

    variances = np.array([variance(index) for index in range(len(samples))])
    total = variances.sum()
    if not np.isfinite(total):
        return None
    if total == 0:
        return [float(centre)] * 2
    freedom = 1 / np.sum((variances / total) ** 2 / [len(sample) - 1 for sample in samples])
    return [float(end) for end in stats.t.interval(CONFIDENCE, freedom, centre, np.sqrt(total))]
