"""The traffic junction against its rules as they are written."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.image import imread

import costa_jax
from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.companions.multi_agent.games.traffic_junction import (
    LEVELS,
    MOVE,
    WAIT,
    TrafficJunction,
)
from costa_jax.companions.multi_agent.ppo import TeamPpo
from tests.companions.helpers import costa, refusal

KEY = jax.random.PRNGKey(0)


def ways(difficulty):
    roads = LEVELS[difficulty].roads
    return [roads.cells[x[:length]] for x, length in zip(roads.routes, roads.lengths, strict=True)]


@pytest.mark.parametrize(
    ("difficulty", "size", "entries", "routes", "most_turns"),
    [("easy", 9, 2, 2, 0), ("medium", 14, 4, 12, 1), ("hard", 18, 8, 56, 2)],
)
def test_routes_join_each_entry_to_its_exits_and_keep_right(
    difficulty, size, entries, routes, most_turns
):
    found = ways(difficulty)
    assert len({(*way[0], *way[-1]) for way in found}) == len(found) == routes
    assert len({tuple(way[0]) for way in found}) == entries
    road = {tuple(cell) for way in found for cell in way}
    for way in found:
        moves = np.diff(way, axis=0)
        assert np.abs(way[-1] - way[0]).sum() > 1 and (np.abs(moves).sum(axis=1) == 1).all()
        assert np.diff(moves, axis=0).any(axis=1).sum() <= most_turns
        for beyond in (way[0] - moves[0], way[-1] + moves[-1]):
            assert beyond.min() < 0 or beyond.max() >= size
        if most_turns:  # The oncoming lane is on the left.
            assert all(tuple(x) in road for x in way[:-1] + moves[:, ::-1] * [-1, 1])


def python_step(routes, cars, actions, arrivals):
    """A car is its route, place, age and last action, and a free agent is None."""
    for index, car in enumerate(cars):
        if car:
            route, place, age, _ = car
            place += actions[index] == MOVE
            cars[index] = (route, place, age + 1, actions[index])
            if place == len(routes[route]):
                cars[index] = None
    for route in arrivals:
        if route >= 0 and None in cars:
            cars[cars.index(None)] = (route, 0, 0, -1)
    cells = [car and tuple(routes[car[0]][car[1]]) for car in cars]
    rewards = [
        -0.01 * car[2] - 10 * (cells.count(cell) > 1) if car else 0
        for car, cell in zip(cars, cells, strict=True)
    ]
    return np.mean(rewards), cells


def python_obs(routes, road, car, cell, cells):
    seen = [car[3] == MOVE, car[3] == WAIT, *(np.arange(len(routes)) == car[0])]
    for near in [(cell[0] + a, cell[1] + b) for a in (-1, 0, 1) for b in (-1, 0, 1)]:
        seen += [near == x for x in road] + [cells.count(near)]
    return seen


@pytest.mark.parametrize("difficulty", LEVELS)
def test_a_step_equals_plain_python(difficulty):
    game, rng, routes = TrafficJunction(difficulty), np.random.default_rng(0), ways(difficulty)
    road = sorted({tuple(cell) for way in routes for cell in way})
    advance, see = jax.jit(game.advance), jax.jit(game._see)
    traffic = jax.tree.map(lambda x: x[0], game.reset(KEY[None], None))
    cars, rewards = [None] * game.spec.agents, []
    for _ in range(80):
        actions = rng.choice([MOVE, WAIT], len(cars), p=[0.8, 0.2])
        arrivals = rng.integers(-4 * len(routes), len(routes), game.level.roads.entries).clip(-1)
        traffic, reward, _ = advance(traffic, actions, arrivals)
        expected, cells = python_step(routes, cars, actions.tolist(), arrivals.tolist())
        assert reward == pytest.approx(expected, abs=1e-5)
        rewards.append(expected)
        for car, cell, obs in zip(cars, cells, np.asarray(see(traffic)), strict=True):
            assert (obs == (python_obs(routes, road, car, cell, cells) if car else 0)).all()
    assert traffic.crashed and min(rewards) < -20 / len(cars) < max(rewards)


def test_cars_that_never_wait_succeed_as_often_as_arithmetic_says():
    """On the easy grid, two meet if they arrive together. In 8 steps, the first 4 arrivals can."""
    env = costa_jax.make_env("traffic-junction", horizon=8, options={"difficulty": "easy"})
    count = 2000
    keys = jax.random.split(KEY, count)
    action = jnp.full((count, 5), MOVE)
    episodes = costa_jax.rollout(env, lambda *_: action, env.tasks(np.zeros(count, int)), keys)
    success = episodes.extras.success.any(axis=1)
    assert success.mean() == pytest.approx((1 - 0.3**2) ** 4, abs=0.03)
    assert (success == (episodes.costs == 0)).all()


@pytest.mark.slow
def test_a_team_learns_from_bytes_what_it_would_from_floats():
    """The policy is wide enough for the hand-written derivatives."""
    settings = {"env": "traffic-junction", "preset": "smoke", "method": "dicg-de", "hidden": [256]}
    learner = TeamPpo(TeamConfig.resolve(settings), TrafficJunction(horizon=6))

    @jax.jit
    def learn(state):
        rows = learner.play(state, KEY, 2, sampled=True, refill=False)
        assert rows.steps.obs.obs.dtype == jnp.uint8
        floats = jax.tree.map(lambda x: 1.0 * x if x.dtype == jnp.uint8 else x, rows)
        return [
            learner.ppo.step(state[:2], learner.label(state, x), x.valid) for x in (rows, floats)
        ]

    from_bytes, from_floats = (jax.tree.leaves(x) for x in learn(learner.init(KEY)))
    for found, expected in zip(from_bytes, from_floats, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.slow
def test_the_suite_compares_four_teams_with_always_moving(capsys):
    line = "multi-agent demo --preset smoke --out demo"
    results = costa(capsys, f"{line} --suite traffic-junction")
    methods = ["dicg-de", "dicg-ce", "decentralised", "centralised", "always-moving"]
    assert [row["method"] for row in results["rows"]] == methods
    assert all(0 <= row["success"] <= 1 and row["return"] < 0 for row in results["rows"])
    assert imread("demo/demo.png").std() > 0
    assert "another demo" in refusal(capsys, line)
    assert "it has traffic-junction" in refusal(capsys, f"{line} --suite starcraft")
