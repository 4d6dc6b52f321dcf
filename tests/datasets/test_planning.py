"""History is read where it helps to predict, and `signals` names entries."""

import numpy as np
import pytest

import costa_jax
from costa_jax.datasets.history import useful_history
from costa_jax.datasets.planning import Planning, parse_entries
from tests.toys import transitions
from tests.worlds import POND_LOGS


def heater(dead_time=0, noise=0.0):
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (60, 100 + dead_time))
    heat = np.zeros((60, 101))
    for time in range(100):
        heat[:, time + 1] = 0.95 * heat[:, time] + 0.1 * actions[:, time]
    read = heat + rng.normal(0, noise, heat.shape)
    obs, action, after = (
        x.reshape(-1, 1) for x in (read[:, :-1], actions[:, dead_time:], read[:, 1:])
    )
    nothing = np.zeros(len(obs))
    return [
        transitions(obs, action, nothing, nothing, after, False, np.arange(len(obs)) % 100 == 99)
    ]


def test_history_is_read_only_where_the_present_does_not_tell_all():
    assert useful_history(heater()) == useful_history(POND_LOGS) == 0
    assert useful_history(heater(dead_time=3)) == 4
    assert useful_history(heater(noise=0.1)) >= 2


def test_signals_name_the_entries_that_a_condition_may_read():
    assert parse_entries("y, 0", 3, ["x", "y", "z"]) == [0, 1]
    with pytest.raises(costa_jax.InputError, match="from 0 to 2"):
        parse_entries("3", 3)
    planning = Planning.of(POND_LOGS, [1], [[0, -2], [8, 2]])
    assert np.flatnonzero(planning.allowed(4)).tolist() == [1, 7]
    assert planning.controls(np.array([-1, 0.5])).tolist() == [0, 1]
