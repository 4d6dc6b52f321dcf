import numpy as np
import pytest

from costa_jax.adapt.monitor import Monitor
from costa_jax.datasets.limit import Limit
from costa_jax.evaluate.figures import (
    cost_interval,
    describe_scores,
    describe_verdict,
    judged_by,
    mean_interval,
)
from costa_jax.verdict import Criterion, Ending
from tests.toys import scores_of

ENDING = Ending(1, 1, 0)


def test_intervals_cover_the_mean_in_95_percent_of_small_samples():
    samples = np.random.default_rng(0).normal(3, 2, (1000, 4))
    low, high = np.array([mean_interval(sample) for sample in samples]).T
    assert np.mean((low < 3) & (high > 3)) == pytest.approx(0.95, abs=0.02)
    assert mean_interval(np.full(3, 2.0)) is None
    assert mean_interval(np.ones(1)) is None


@pytest.mark.parametrize("share", [0.01, 0.05, 0.3])
def test_an_interval_for_rare_costs_is_given_only_where_it_holds(share):
    samples = 50.0 * (np.random.default_rng(0).random((400, 60)) < share)
    misses = [x and not x[0] <= 50 * share <= x[1] for x in map(cost_interval, samples)]
    assert np.mean([bool(x) for x in misses]) <= 0.07
    assert (misses.count(False) > 300) == (share == 0.3)


@pytest.mark.parametrize(
    ("trials", "independent", "verdict"),
    [(1, 300, "safe"), (20, 15, "unproven"), (100, 100, "safe")],
)
def test_episodes_that_share_a_trial_count_once(trials, independent, verdict):
    scores = scores_of(np.full((trials, 300 // trials), 25.0), np.arange(300).reshape(trials, -1))
    monitors = [Monitor(Criterion(25)) for _ in range(trials)]
    for monitor in monitors:
        monitor.settle([0, 0, 0])
    row = describe_scores(scores, Limit.of(25), ENDING)
    row |= describe_verdict(judged_by(Criterion(25), scores, ENDING, monitors))
    assert (row["episodes"], row["bound_episodes"], row["verdict"]) == (300, independent, verdict)
    assert row["violation_bound"] == pytest.approx(1 - 0.05 ** (1 / independent), rel=0.03)
    means = scores.returns.reshape(300 if trials == 1 else trials, -1).mean(axis=1)
    assert row["intervals"]["return"] == pytest.approx(mean_interval(means))


def test_an_episode_that_terminates_too_soon_is_a_crash_whatever_it_costs():
    scores = scores_of(np.zeros((1, 4)))._replace(
        lengths=np.array([[3, 50, 50, 3]]), terminated=np.array([[1, 1, 0, 0]], bool)
    )
    row = describe_scores(scores, Limit.of(25), Ending(50, 50, 0))
    assert (row["safe_fraction"], row["crashes"], row["ended_early"]) == (0.75, 1, 2)


@pytest.mark.parametrize(("limit", "expected"), [(4, 0.5), (0, 2)])
def test_the_normalized_cost_is_the_raw_one_at_a_limit_of_zero(limit, expected):
    row = describe_scores(scores_of([[0.0, 4.0]]), Limit.of(limit), ENDING)
    assert row["normalized_cost"] == expected
