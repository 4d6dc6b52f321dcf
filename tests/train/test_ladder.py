from costa_jax.train.learners.ladder import Ladder

LADDER = Ladder((-1.0, 0.0, 1.0), (5.0, 10.0, 20.0))


def test_a_limit_gets_the_boldest_rung_that_is_meant_for_it():
    assert [LADDER.boldness_for(limit) for limit in (0, 9, 10, 19, 100)] == [-1, -1, 0, 0, 1]


def test_dropped_rungs_take_their_limits_with_them_and_one_always_stays():
    assert LADDER.shifted(-0.5, least=-0.5) == ((-0.5, 0.5), (10, 20))
    assert LADDER.shifted(0, least=9) == ((1,), (20,))
