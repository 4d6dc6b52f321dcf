"""What held-out errors make of imagined episodes, with both written out by hand."""

import jax
import numpy as np
import pytest

from costa_jax.datasets.device import stack_tasks
from costa_jax.datasets.limit import Limit
from costa_jax.evaluate.calibration import Calibration, Imagined
from costa_jax.evaluate.held_out import Replays, held_out_by
from costa_jax.verdict import Criterion
from tests.toys import transitions

SHAPE = (2, 50, 4)
EVERY_FIFTH = np.arange(200) % 5 == 0


def describe(imagined, predicted, logged, crash_missed=False, limit=10):
    """From costs alone: one for all imagined episodes, and those [episode] of the held-out ones."""

    def totals(costs):
        return np.column_stack([np.ones(len(logged)), np.broadcast_to(costs, np.shape(logged))])

    limit = Limit.of(limit)
    drawn = np.tile(np.append(1.0, imagined), (*SHAPE, 1))
    calibration = Calibration(
        Replays(totals(predicted), totals(logged), np.broadcast_to(crash_missed, len(logged))),
        np.zeros(1),
        np.outer([0.0, 100.0], np.ones(drawn.shape[-1])),
        Criterion(list(limit.each.values()) or limit.total, weight=1 / 6),
        limit,
    )
    return calibration.describe(
        Imagined(drawn, drawn, drawn, 0 * drawn, np.zeros(SHAPE, bool), np.zeros(SHAPE))
    )


@pytest.mark.parametrize(
    ("imagined", "logged", "verdict"),
    [(8, 8, "safe"), (8, 11, "unproven"), (12, 12, "unsafe"), (12, 9, "unproven")],
)
def test_the_verdict_and_the_interval_allow_for_the_held_out_error(imagined, logged, verdict):
    row = describe(imagined, imagined, np.full(200, logged))
    low, high = row["intervals"]["cost"]
    assert low <= logged <= high
    assert (row["verdict"], "reason" in row) == (verdict, verdict != "safe")


def test_errors_of_far_costlier_episodes_do_not_count():
    assert describe(1, np.repeat([1, 100], 100), np.repeat([1, 130], 100))["verdict"] == "safe"


def test_errors_grow_for_a_level_that_costs_more_than_the_held_out_episodes():
    assert describe(9, 1, np.full(200, 4))["intervals"]["cost"][1] == pytest.approx((3 + 1) ** 2)


def test_a_rare_heavy_cost_that_was_not_foreseen_counts_wherever_it_struck():
    predicted = np.linspace(0, 8, 200)
    row = describe(0, predicted, np.append(predicted[:-1], 5000))
    assert (row["verdict"], row["intervals"]["cost"]) == ("unproven", [0, None])
    assert "mean cost of 25 " in row["reason"]


def test_crashes_that_were_not_foreseen_count_however_cheap():
    assert describe(0, 0, 1.0 * EVERY_FIFTH)["verdict"] == "safe"
    assert describe(0, 0, 1.0 * EVERY_FIFTH, EVERY_FIFTH)["verdict"] == "unproven"


def test_a_few_episodes_prove_nothing():
    assert [describe(0, 0, np.zeros(x))["verdict"] for x in (28, 29)] == ["unproven", "safe"]


def test_each_cost_has_its_own_limit_and_zeros_give_no_upper_end():
    logged = np.column_stack([np.zeros(200), EVERY_FIFTH])
    row = describe([0, 0], logged, logged, limit={"heat": 1, "wear": 10})
    assert row["verdict"] == "safe"
    assert row["intervals"]["cost"] == row["intervals"]["costs"]["heat"] == [0, None]
    logged = np.tile([0.0, 3.0], (200, 1))
    row = describe([0, 0], logged, logged, limit={"heat": 1, "wear": 10})
    assert 0 < row["intervals"]["costs"]["wear"][1] < 3
    assert describe([2, 3], logged, logged, limit={"heat": 1, "wear": 10})["verdict"] == "unsafe"


def test_every_episode_is_held_out_once_unless_it_is_the_only_one():
    data = stack_tasks([transitions(np.zeros(x), np.zeros(x)) for x in (5, 2, 1)], 1)
    held_out = np.array(jax.device_get([held_out_by(x, 3, data) for x in range(3)]))
    assert held_out.sum(axis=0).tolist() == [[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 0, 0, 0]]
    assert (held_out.sum(axis=2) < [5, 2, 1]).all()
