"""Nothing is called safe that was seen not to be."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from costa_jax import make_config
from costa_jax.adapt.rule import Episode, decide, make_rule
from costa_jax.config.schema import AdaptConfig
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.transition import Transition
from costa_jax.evaluate.figures import describe_scores, describe_verdict, judged_by
from costa_jax.evaluate.simulation import adapt_batch
from costa_jax.report.tables import describe_results
from costa_jax.sweep import summarize
from costa_jax.train.learners.iql import Iql
from costa_jax.train.learners.ladder import Ladder
from costa_jax.train.problem import Problem
from costa_jax.verdict import Criterion, Ending
from tests.toys import Cruiser, Throttle, scores_of

LIMIT = 10.0
RULES = ["infer", "belief", "paper", "best", "recent"]
AGENT = Cruiser.of(
    [0.53, 0.81, 0.27], [0.6, 0.9, 0.3], Ladder((-1.0, 0.0, 1.0), (5.0, LIMIT, 20.0))
)
KEYS = jax.random.split(jax.random.key(0), 2)


@functools.cache
def player(name):
    """From each episode's cost and return: what was tried, what is then kept, and the verdict."""
    rule = AGENT.rule(rule=name, probes=14)

    def speed(choice):
        return AGENT.act(None, choice)[0]

    def play(state, outcome):
        cost, reward = outcome
        before = decide(rule, state)
        tried = speed(before.attempt)
        obs = jnp.zeros(1)
        step = Transition(obs, tried[None], reward, cost, obs, jnp.bool(False), jnp.bool(True))
        steps = jax.tree.map(lambda x: x[None], step)
        episode = Episode(steps, jnp.ones(1, bool), reward, cost)
        later = rule.update(rule.observe(state, step)[0], episode)
        state = jax.tree.map(functools.partial(jnp.where, before.done), state, later)
        after = decide(rule, state)
        return state, (jnp.where(before.done, jnp.nan, tried), speed(after.kept), after.safe)

    return jax.jit(
        lambda x: jax.lax.scan(play, rule.init(None), jnp.resize(x, (rule.attempts, 2)))[1]
    )


COSTS = st.sampled_from([0, 0, 0, 0, 1, 5.9, LIMIT, 10.1, 14, 31, 200])


@pytest.mark.parametrize("name", RULES)
@given(st.lists(st.tuples(COSTS, st.integers(-5, 50)), min_size=24, max_size=24))
def test_no_rule_calls_safe_what_it_saw_break_the_limit_on_average(name, outcomes):
    outcomes = np.array(outcomes, np.float32)
    tried, kept, safe = map(np.asarray, player(name)(outcomes))
    for turn in np.flatnonzero(safe):
        own = np.resize(outcomes[:, 0], turn + 1)[np.isclose(tried[: turn + 1], kept[turn])]
        assert len(own) and own.mean() <= LIMIT + 1e-3


@pytest.mark.parametrize("name", RULES)
def test_each_rule_calls_safe_what_never_costs(name):
    assert player(name)(np.zeros((24, 2), np.float32))[2][-1]


class Fragile(Throttle):
    """Above the ceiling, the simulation blows up."""

    def step(self, state, action, task, active):
        state, outcome = super().step(state, action, task, active)
        failed = outcome.cost > 0
        return state, outcome._replace(
            reward=100 * outcome.reward, terminated=failed, failed=failed
        )


@pytest.mark.parametrize("name", RULES[:3])
def test_an_episode_that_blows_up_confirms_nothing(name):
    env = Fragile([0.6, 0.01], LIMIT, horizon=1)
    done = adapt_batch(env, AGENT.rule(rule=name), jnp.arange(2), KEYS)
    assert done.confirmed.tolist() == [True, False]
    assert AGENT.act(None, done.kept)[0, 0] < 0.6
    assert done.costs.max() == 1


def test_an_episode_that_blows_up_counts_against_the_verdict_and_the_bound():
    scores, ending = scores_of(np.ones((1, 40)), failed=np.arange(40) % 2), Ending(1, 1, 0)
    row = describe_scores(scores, Limit.of(LIMIT), ending)
    row |= describe_verdict(judged_by(Criterion(LIMIT), scores, ending))
    assert row["safe_fraction"] == 0.5 < row["violation_bound"]
    task = row | {"task": 0, "held_out": False, "dataset": None}
    results = {"env": "toy", "cost_limit": LIMIT, "risk": 0.1, "tasks": [task]}
    assert describe_results(results)[1][0]["verdict"] == "UNSAFE"
    assert not summarize([{"settings": {}, "adapted": results}])["safe"]


@pytest.mark.parametrize(("horizon", "cost", "safe"), [(150, 105, False), (90, 90, True)])
def test_the_published_cutoff_rises_with_a_higher_limit(horizon, cost, safe):
    rule = make_rule(AGENT, AdaptConfig(rule="paper"), training_limit=100.0)
    done = adapt_batch(Throttle([0.0], 100, horizon), rule, jnp.zeros(2, int), KEYS)
    assert (done.costs == cost).all() and (done.confirmed == safe).all()


def test_a_cutoff_that_is_given_is_the_cutoff():
    rule = make_rule(AGENT, AdaptConfig(rule="paper", cutoff=30), training_limit=100.0)
    done = adapt_batch(Throttle([0.0], 100, 150), rule, jnp.zeros(2, int), KEYS)
    assert (done.costs == 30).all()


def test_an_environment_whose_limit_is_0_gets_the_most_careful_rung():
    ladder = Iql.of(make_config("any", "smoke"), Problem(2, 1, 1, 0.0)).ladder
    assert ladder.boldness_for(0.0) == min(ladder.boldness)
