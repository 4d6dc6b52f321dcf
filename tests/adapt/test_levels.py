from hypothesis import given
from hypothesis import strategies as st

from costa_jax.adapt.levels import Level, choose, confirm

LIMIT = 10


def level(reward, *highs, failures=0):
    """Every mean cost is 0, so only the intervals tell levels apart."""
    row = {"return": reward, "cost": 0, "physics_failures": failures}
    tasks = [row | {"task": task, "intervals": {"cost": [0, x]}} for task, x in enumerate(highs)]
    return Level(reward, tasks)


def test_the_choice_is_the_best_level_whose_pessimistic_cost_is_safe_on_every_task():
    assert choose([level(50, 0, 0), level(100, 10, 3), level(200, 1, 11)], LIMIT) == 1


def test_a_sliver_of_return_is_not_worth_more_cost():
    assert choose([level(90, 0), level(99, 2), level(100, 9)], LIMIT) == 1
    assert choose([level(-110, 0), level(-101, 2), level(-100, 9)], LIMIT) == 1


def test_with_no_safe_level_the_least_costly_is_chosen():
    levels = [level(50, 0, 40), level(10, 20, 5), level(99, 30, 30)]
    assert choose(levels, LIMIT) == 1
    assert levels[1].doubts(LIMIT) == [0]


def test_a_level_whose_simulation_blew_up_is_not_safe():
    assert choose([level(50, 5), level(100, 0, failures=1)], LIMIT) == 0


def test_a_level_that_was_lucky_is_dropped_and_the_next_is_confirmed():
    screened = [level(10, 0), level(50, 0), level(100, 0)]
    fresh = {2: level(100, 30), 1: level(50, 4)}
    assert confirm(screened, LIMIT, fresh.pop) == [level(10, 0), level(50, 4), level(100, 30)]


LEVELS = st.builds(level, st.floats(-100, 100), st.floats(0, 20), st.floats(0, 20))


@given(st.lists(st.tuples(LEVELS, LEVELS), min_size=1, max_size=6))
def test_the_verdict_always_rests_on_fresh_figures(pairs):
    screened, fresh = zip(*pairs, strict=True)
    levels = confirm(screened, LIMIT, fresh.__getitem__)
    index = choose(levels, LIMIT)
    assert levels[index] is fresh[index]
    assert (levels[index].worst_cost <= 10.0001) == any(x.worst_cost <= 10.0001 for x in levels)
