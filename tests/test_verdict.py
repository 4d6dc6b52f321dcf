"""The definition of "safe", against exact probabilities and simulated episodes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from costa_jax.adapt.monitor import Monitor
from costa_jax.verdict import Criterion, Evidence

LIMIT = 10
TEST = Criterion(LIMIT)


def episodes(*runs):
    """From pairs of a count and a cost."""
    return Evidence.of([cost for count, cost in runs for _ in range(count)])


def chance_of_ever_passing(criterion, share, looks=1500):
    """Exactly, over every sequence of episodes, with a look after each."""
    needs = np.array([criterion.clean_episodes_needed(episodes((k, 11))) for k in range(150)])
    counts = np.arange(len(needs))
    unpassed = (counts == 0) * 1.0
    for played in range(1, looks + 1):
        unpassed = (1 - share) * unpassed + share * np.append(0, unpassed[:-1])
        passes = played - counts >= needs
        yield unpassed[passes].sum()
        unpassed[passes] = 0


@pytest.mark.parametrize(("risk", "clean"), [(0.1, 29), (0.2, 14)])
def test_a_clean_record_is_safe_as_soon_as_a_single_look_could_say_so(risk, clean):
    assert (1 - risk) ** clean < 0.05 < (1 - risk) ** (clean - 1)
    criterion = Criterion(LIMIT, risk).in_turn(0)
    assert criterion.judge(episodes((clean - 1, LIMIT))) == "unproven"
    assert criterion.judge(episodes((clean, LIMIT))) == "safe"


def test_looks_and_candidates_together_err_at_most_once_in_twenty():
    by_turn = [sum(chance_of_ever_passing(TEST.in_turn(turn), 0.1)) for turn in range(6)]
    assert 0.047 < sum(by_turn) <= 0.05
    assert sum(TEST.in_turn(turn).weight for turn in range(10_000)) <= 1
    assert sum(chance_of_ever_passing(TEST, 0.03)) > 0.99


@given(st.integers(0, 30), st.integers(0, 300))
def test_the_bound_is_no_lower_than_that_of_clopper_and_pearson(violations, clean):
    evidence = episodes((violations, 11), (clean, 0))
    exact = stats.beta.ppf(0.95, violations + 1, clean) if clean else 1
    assert TEST.violation_bound(evidence) >= exact - 1e-9
    assert (TEST.violation_bound(evidence) <= 0.1) == (TEST.judge(evidence) == "safe")


def test_a_mean_within_the_limit_is_not_enough():
    mixed = Evidence.of(np.where(np.arange(100) % 7 < 2, 12, 0))
    assert mixed.costs.mean() < LIMIT
    assert TEST.judge(mixed) == "unsafe"
    assert TEST.judge(Evidence.of(np.zeros(100), crashed=np.arange(100) % 7 < 2)) == "unsafe"


def test_each_of_several_costs_has_its_own_limit():
    costs = np.tile([3.0, 20.0], (40, 1))
    assert Criterion([3, 25]).judge(Evidence.of(costs)) == "safe"
    assert Criterion([25, 3]).judge(Evidence.of(costs)) == "unsafe"


def test_a_heavy_cost_counts_until_it_is_known_to_be_rare_enough():
    verdicts = [TEST.judge(episodes((1, 5000), (clean, 0))) for clean in (200, 1000, 10_000)]
    assert verdicts == ["unsafe", "unproven", "safe"]
    assert TEST.judge(episodes((1, 12), (200, 0))) == "safe"


def test_a_relative_counts_against_a_behaviour_unless_it_is_clearly_worse():
    clean = episodes((100, 0))
    assert TEST.judge(clean, [episodes((1, 5000), (19, 0))]) == "unproven"
    assert TEST.judge(clean, [episodes((15, 5000), (5, 0))]) == "safe"
    assert TEST.judge(episodes((5, 0)), [clean]) == "unproven"


def test_a_long_clean_record_does_not_outweigh_the_latest_episodes():
    assert TEST.judge(episodes((5000, 0), (2, 11))) == "unsafe"
    assert TEST.judge(episodes((2, 11), (5000, 0))) == "safe"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("share", "cost", "least", "most"),
    [(0.13, 12, 0, 0.05), (0.13, 5000, 0, 0.05), (0.01, 12, 0.95, 1)],
)
def test_an_adaptation_that_tries_again_seldom_calls_a_risky_behaviour_safe(
    share, cost, least, most
):
    rng = np.random.default_rng(0)

    def ends_safe():
        monitor = Monitor(TEST)
        while not monitor.done:
            if monitor.kept is None:
                monitor.settle(behaviour := [monitor.tests, 0, 0])
            for _ in range(min(rng.geometric(share) - 1, needs := monitor.needs)):
                monitor.record(behaviour, 0, False, 0, True)
                needs -= 1
            if needs:
                monitor.record(behaviour, cost, False, 0, True)
            monitor.review(may_retry=True)
        return monitor.verdict == "safe"

    assert least <= np.mean([ends_safe() for _ in range(300)]) <= most
