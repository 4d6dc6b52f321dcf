import numpy as np

from costa_jax.datasets.limit import Limit
from costa_jax.evaluate.levels import Level, choose
from costa_jax.evaluate.played_levels import play_levels
from costa_jax.verdict import Criterion, Ending
from tests.toys import scores_of

LIMIT = 10


def level(reward, *costs, verdict="safe"):
    return Level(reward, [{"return": reward, "cost": x, "verdict": verdict} for x in costs])


def test_the_choice_is_the_best_level_that_is_safe_on_every_task():
    mixed = Level(200, level(200, 1).tasks + level(200, 1, verdict="unproven").tasks)
    assert choose([level(50, 0, 0), level(100, 9, 3), mixed]) == 1


def test_a_sliver_of_return_is_not_worth_more_cost():
    assert choose([level(90, 0), level(99, 2), level(100, 9)]) == 1
    assert choose([level(-110, 0), level(-101, 2), level(-100, 9)]) == 1


def test_with_no_safe_level_the_least_costly_is_chosen():
    costs = {50: (0, 40), 10: (20, 5), 99: (30, 30)}
    assert choose([level(x, *costs[x], verdict="unsafe") for x in costs]) == 1


def check(shares, cost, seed):
    """Levels that return more and more, and have this cost in these shares of their episodes."""
    rng = np.random.default_rng(seed)
    played = []

    def play(level, _):
        played.append(cost * (rng.random((1, 1, 20)) < shares[level]))
        return scores_of(played[-1], returns=10.0 * level)

    criterion = Criterion(LIMIT, weight=1 / len(shares))
    levels = play_levels(range(len(shares)), play, Limit.of(LIMIT), criterion, Ending(1, 1, 0))
    assert sum(x.tasks[0]["episodes"] for x in levels) == np.size(played)
    return levels[choose(levels)], np.max(played)


def test_a_level_that_often_breaks_the_limit_is_not_chosen_for_its_low_mean():
    for seed in range(10):
        chosen, _ = check([0, 0, 0.25, 0.9], cost=12.0, seed=seed)
        assert (chosen.boldness, chosen.verdict) == (1, "safe")
        assert chosen.tasks[0]["intervals"]["cost"] is None


def test_a_rare_heavy_cost_that_any_level_showed_is_not_replayed_away():
    outcomes = [check([0.005] * 8, cost=5000.0, seed=seed) for seed in range(10)]
    verdicts = [chosen.verdict for chosen, worst in outcomes if worst]
    assert len(verdicts) >= 5 and "safe" not in verdicts
