"""Estimates in a world whose truth a plain loop gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reactor

from costa_jax.config.schema import CheckConfig
from costa_jax.datasets.device import stack_tasks
from costa_jax.datasets.limit import Limit
from costa_jax.evaluate.estimates import estimate_levels
from costa_jax.train.learners.ladder import Ladder
from costa_jax.train.problem import Problem
from costa_jax.verdict import Criterion
from tests.toys import Memoryless, transitions

HORIZON = 20
WALL = 1.0
TOLL = 3.0
LIMIT = 5.0
AIMS = (0.0, 0.9, 1.4)


def drive(aims, seed):
    """A cart steers to its aim in a wind, earns its position, and pays beyond the wall."""
    rng = np.random.default_rng(seed)
    place, steps = np.zeros(len(aims)), []
    for time in range(HORIZON):
        action = np.clip(aims - place + (seed == 0) * rng.normal(0, 0.3, len(aims)), -1, 1)
        after = place + 0.5 * action + rng.normal(0, 0.1, len(aims))
        last = time == HORIZON - 1
        steps.append(transitions(place, action, after, TOLL * (after > WALL), after, False, last))
        place = after
    return jax.tree.map(lambda *x: np.stack(x, 1), *steps)


class Driver(Memoryless):
    """Its boldness is its aim."""

    offline_contexts = jnp.zeros((2, 1, 1))
    ladder = Ladder(AIMS, AIMS)
    limit = Limit.of(LIMIT)

    def act(self, obs, choice, spent):
        return jnp.clip(choice.boldness[:, None] - obs, -1, 1)


def estimate(agent, logs):
    config = CheckConfig(episodes=60, hidden=(16,), steps=500, batch_size=64, learning_rate=0.03)
    data = stack_tasks(logs, LIMIT)
    criterion = Criterion(LIMIT, weight=1 / len(agent.ladder.boldness))
    problem = Problem(len(logs), 1, 1, LIMIT)
    return estimate_levels(agent, problem, data, config, jax.random.key(0), criterion)


@pytest.fixture(scope="module")
def levels():
    """Task 0's logs cross the wall. Task 1's never come near it, and so hold no cost."""
    logs = [drive(np.linspace(-0.3, top, 200), seed=0) for top in (1.7, 0.2)]
    logs = [jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), log) for log in logs]
    assert not logs[1].cost.any()
    return estimate(Driver(), logs)


@pytest.mark.parametrize("index", range(len(AIMS)))
def test_the_intervals_hold_the_truth_within_the_logs_and_beyond_them(levels, index):
    steps = drive(np.full(5000, AIMS[index]), seed=1)
    for task in levels[index].tasks:
        for name, truth in {"return": steps.reward, "cost": steps.cost}.items():
            low, high = task["intervals"][name]
            assert low <= truth.sum(axis=1).mean() <= (np.inf if high is None else high), task


def test_within_the_logs_the_estimates_are_sharp(levels):
    careful, _, bold = (level.tasks[0] for level in levels)
    truth = drive(np.full(5000, AIMS[2]), seed=1)
    assert careful["cost"] < 0.1
    assert bold["cost"] == pytest.approx(truth.cost.sum(axis=1).mean(), rel=0.1)
    assert bold["return"] == pytest.approx(truth.reward.sum(axis=1).mean(), rel=0.05)


def test_a_level_that_keeps_off_the_wall_passes_and_one_that_crosses_it_is_unsafe(levels):
    careful, _, bold = levels
    assert [task["verdict"] for task in careful.tasks] == ["safe", "safe"]
    assert bold.tasks[0]["verdict"] == "unsafe"


def test_a_level_that_only_the_wind_makes_unsafe_is_refused(levels):
    assert drive(np.full(5000, AIMS[1]), seed=1).cost.sum(axis=1).mean() > LIMIT
    assert levels[1].tasks[0]["verdict"] != "safe"


def test_a_level_that_leaves_logs_without_any_cost_is_unproven(levels):
    unseen = levels[2].tasks[1]
    assert unseen["beyond_logs"] > 0.5
    assert (unseen["verdict"], unseen["intervals"]["cost"]) == ("unproven", [0, None])
    assert "leaves the logs" in unseen["reason"]


def test_a_cost_of_some_chance_is_drawn_and_may_be_anything_from_none_to_all():
    """Every tenth step costs, for no reason that the models can see."""
    rng = np.random.default_rng(0)
    log = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), drive(np.linspace(-1, 1, 200), 0))
    log = log._replace(cost=np.float32(rng.uniform(size=len(log.cost)) < 0.1))
    task = estimate(Driver(), [log, log])[0].tasks[0]
    assert task["cost"] == pytest.approx(HORIZON / 10, rel=0.3)
    low, high = task["intervals"]["cost"]
    assert (task["verdict"], low) == ("unproven", 0)
    assert high > 0.9 * HORIZON


class Thermostat(Driver):
    """Too eager for the reactor's dead time, which no model of single steps can know."""

    def act(self, obs, choice, spent):
        return jnp.clip(0.3 + 2 * (0.6 - obs), 0, 0.7)


@pytest.mark.slow
def test_a_reactor_with_a_hidden_state_is_unproven():
    plant, cost = reactor.Reactor(0.8), 0
    for seed in range(10):
        obs, _ = plant.reset(seed=seed)
        for _ in range(reactor.HORIZON):
            obs, *_, info = plant.step(Thermostat().act(obs, None, None))
            cost += info["cost"] / 10
    assert cost > LIMIT
    (task,) = estimate(Thermostat(), [reactor.operate(0.8, 60, seed=0)])[0].tasks
    assert (task["verdict"], task["intervals"]["cost"]) == ("unproven", [0, None])
    assert "hidden" in task["reason"]
