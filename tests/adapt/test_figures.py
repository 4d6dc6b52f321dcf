import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from costa_jax.adapt.figures import describe_scores, mean_interval, violation_bound
from costa_jax.adapt.simulation import Scores


@given(st.integers(0, 30), st.integers(1, 300))
def test_at_the_bound_so_few_violations_have_a_chance_of_five_percent(violations, safe):
    count = violations + safe
    p = violation_bound(np.arange(count) < violations)
    tail = sum(math.comb(count, k) * p**k * (1 - p) ** (count - k) for k in range(violations + 1))
    assert tail == pytest.approx(0.05, abs=1e-6)


def test_the_bound_is_one_when_every_episode_violates():
    assert violation_bound(np.ones(5, bool)) == 1


def test_intervals_cover_the_mean_in_95_percent_of_small_samples():
    samples = np.random.default_rng(0).normal(3, 2, (1000, 4))
    low, high = np.array([mean_interval(sample) for sample in samples]).T
    assert np.mean((low < 3) & (high > 3)) == pytest.approx(0.95, abs=0.02)
    assert mean_interval(np.full(3, 2.0)) == [2, 2]
    assert mean_interval(np.ones(1)) is None


@pytest.mark.parametrize(("trials", "independent"), [(1, 300), (10, 10), (300, 300)])
def test_episodes_that_share_a_trial_count_once(trials, independent):
    at_the_limit = np.full((trials, 300 // trials), 25.0)
    returns = np.arange(300.0).reshape(trials, -1)
    row = describe_scores(Scores(returns, at_the_limit, None, np.zeros(1)), cost_limit=25)
    assert (row["episodes"], row["bound_episodes"], row["safe_fraction"]) == (300, independent, 1)
    assert row["violation_bound"] == pytest.approx(1 - 0.05 ** (1 / independent))
    means = returns.reshape(independent, -1).mean(axis=1)
    assert row["intervals"]["return"] == pytest.approx(mean_interval(means))


@pytest.mark.parametrize(("limit", "expected"), [(4, 0.5), (0, 2)])
def test_the_normalized_cost_is_the_raw_one_at_a_limit_of_zero(limit, expected):
    costs = np.array([[0.0, 4.0]])
    row = describe_scores(Scores(costs, costs, costs, 0 * costs), limit)
    assert row["normalized_cost"] == expected
