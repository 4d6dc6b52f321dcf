import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.normalizer import Normalizer
from tests.toys import sampler_of, transitions


def log_of(episodes):
    """Episodes of (length, reward per step, cost per step). The observation is the row's number."""
    lengths, rewards, costs = np.array(episodes).T
    rows = np.arange(1, lengths.sum() + 1)
    ends = np.isin(rows, lengths.cumsum())
    return transitions(rows, rows, rewards.repeat(lengths), costs.repeat(lengths), terminated=ends)


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(-3, 3), st.integers(0, 2)), min_size=1))
def test_the_table_recovers_the_episodes(episodes):
    table = EpisodeTable.of(log_of(episodes))
    assert list(table.returns) == [length * reward for length, reward, _ in episodes]
    assert list(table.costs) == [length * cost for length, _, cost in episodes]
    safe = [length * reward for length, reward, cost in episodes if length * cost <= 2]
    assert table.summary(2)["safe_mean_return"] == (pytest.approx(np.mean(safe)) if safe else None)


def test_without_a_safe_episode_the_cheapest_is_imitated():
    table = EpisodeTable.of(log_of([(5, 0, 2), (3, 0, 1), (4, 0, 1)]))
    assert_array_equal(table.imitable(cost_limit=4), [False, True, True])
    assert_array_equal(table.imitable(cost_limit=0), [False, True, False])


def test_sampling_covers_each_task_and_never_its_padding():
    sampler = sampler_of([log_of([(3, 0, 0)]), log_of([(4, 0, 0), (3, 0, 1)])])
    steps = sampler.random(jax.random.key(0), 500)
    assert [set(np.unique(obs)) for obs in steps.obs] == [{1, 2, 3}, set(range(1, 8))]
    assert_array_equal(steps.action, 1)  # Clipped, as the environment applied them.
    assert_array_equal(sampler.data.episodes.imitable, [[1, 0], [1, 0]])


def test_exemplars_are_the_best_safe_episodes():
    sampler = sampler_of([log_of([(2, 1, 0), (2, 9, 1), (3, 5, 0), (2, 2, 0)])])
    assert set(np.unique(sampler.exemplars(jax.random.key(0), 8, 20).obs)) == {5, 6, 7}


def test_blended_moments_are_those_of_all_valid_rows():
    obs = np.random.default_rng(0).normal([0, 5], [1, 3], (60, 2)) + np.arange(60)[:, None]
    rows = np.arange(60)
    blended = Normalizer.fit(obs, rows < 30).blend(Normalizer.fit(obs, rows >= 50), 0.25)
    both = obs[(rows < 30) | (rows >= 50)]
    assert_allclose(blended.scale(both), (both - both.mean(0)) / both.std(0), atol=1e-5)


def test_the_top_return_is_the_mean_of_the_best_tenth_of_the_safe_episodes():
    returns = np.arange(30.0)
    log = transitions(np.zeros((30, 1)), np.zeros((30, 1)), returns, cost=returns >= 20)
    assert EpisodeTable.of(log).summary(0.5)["safe_top_return"] == (18 + 19) / 2
