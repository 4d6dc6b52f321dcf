import numpy as np
import pytest

from costa_jax.datasets.extent import Extent
from costa_jax.datasets.limit import Limit
from tests.toys import transitions


def log(lengths, terminated, reward=1.0, last_cost=0.0):
    last = np.isin(np.arange(sum(lengths)) + 1, np.cumsum(lengths))
    ends = last & np.repeat(terminated, lengths)
    obs = np.arange(len(last))
    return transitions(obs, 0 * obs, reward, last_cost * last, obs + 1, ends, last & ~ends)


def test_where_good_episodes_reach_the_horizon_any_earlier_end_is_a_crash():
    extent = Extent.of([log([5, 30] + [50] * 6, [True] * 2 + [False] * 6)], Limit.of(10))
    assert [extent.ending.is_crash(steps, 0) for steps in (5, 49, 50)] == [True, True, False]
    assert extent.obs_range == [[0], [335]]
    assert extent.return_range == pytest.approx([np.quantile([5, 30] + [50] * 6, 0.05), 50])


def test_one_task_whose_best_episodes_fall_does_not_make_falls_whole():
    logs = [log([50] * 8, [False] * 8), log([20] * 4, [True] * 4, last_cost=1)]
    assert Extent.of(logs, Limit.of(10)).ending == (50, 50, 0)


def test_where_good_episodes_end_at_a_goal_only_a_sudden_or_costly_end_is():
    lengths = [*range(20, 60), 100]
    ending = Extent.of([log(lengths, np.less(lengths, 100), -1, 0.1)], Limit.of(10)).ending
    assert not ending.is_crash(18, 0.1) and not ending.is_crash(45, 0)
    assert ending.is_crash(3, 0) and ending.is_crash(25, 1)
