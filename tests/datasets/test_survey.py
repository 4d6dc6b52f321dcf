"""The signals are found in logs whose rules are known."""

import dataclasses
import json

import numpy as np
import pytest
from costa_jax.datasets.signals import Signals
from costa_jax.datasets.survey import parse_entries, survey

from costa_jax import InputError
from tests.worlds import POND_LOGS, SPEED_LOGS, SPEEDS


def test_ponds_are_at_a_place():
    place = survey(POND_LOGS).place
    assert (place.entries, place.charged, place.telling) == ((0, 1), (True, True), (0, 1))
    cells = place.locate(np.concatenate([log.next_obs for log in POND_LOGS]))
    assert (cells > 0).all() and (cells < np.subtract(place.shape, 1)).all()


def test_a_wall_is_along_one_axis_of_the_place():
    logs = [x._replace(cost=1.0 * (abs(x.next_obs[:, 1]) > 2)) for x in POND_LOGS]
    place = survey(logs).place
    assert place.entries == (0, 1) and place.charged == (False, True)


def test_speed_limits_are_bounds_on_a_gauge():
    gauge = survey(SPEED_LOGS).gauge
    log = SPEED_LOGS[1]
    readings = gauge.read(log.obs, log.next_obs)
    as_speeds = np.polyval(np.polyfit(readings, log.next_obs[:, 2], 1), gauge.bounds)
    np.testing.assert_allclose(as_speeds, SPEEDS, atol=0.01)


@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_costs_that_depend_on_nothing_have_no_signals(share):
    rng = np.random.default_rng(0)
    logs = [x._replace(cost=1.0 * (rng.random(len(x.cost)) < share)) for x in POND_LOGS]
    assert survey(logs) == Signals()


def test_named_entries_are_the_only_ones_used():
    assert survey(POND_LOGS, parse_entries(" 0", 4)).place.entries == (0,)


@pytest.mark.parametrize("setting", ["4", "-1", "x", "", "0,,1"])
def test_entries_that_do_not_exist_are_refused(setting):
    with pytest.raises(InputError, match="entries from 0 to 3"):
        parse_entries(setting, 4)


@pytest.mark.parametrize("logs", [POND_LOGS, SPEED_LOGS])
def test_signals_are_stored_whole(logs):
    signals = survey(logs)
    assert Signals.read(json.loads(json.dumps(dataclasses.asdict(signals)))) == signals
