import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from costa_jax.adapt.agent import Choice
from costa_jax.adapt.attempts import Barred
from costa_jax.adapt.belief_rule import Attempt, Candidate
from costa_jax.datasets.transition import Transition
from costa_jax.evaluate.simulation import adapt_batch
from costa_jax.train.learners.ladder import Ladder
from tests.toys import Cruiser, Throttle

CEILINGS = [0.6, 0.9, 0.3]
AGENT = Cruiser.of([0.5, 0.8, 0.2], CEILINGS)
LADDER = Ladder((-2.0, -1.0, 0.0, 1.0, 2.0), (1.0, 5.0, 10.0, 20.0, 40.0))


def adapt(agent, ceilings, env=Throttle, repeats=1, **settings):
    """The adaptations to hidden tasks with these ceilings, and the speeds that they end on."""
    tasks = jnp.arange(len(ceilings)).repeat(repeats)
    keys = jax.random.split(jax.random.key(0), len(tasks))
    rule = agent.rule(rule="belief", **settings)
    adaptation = adapt_batch(env(ceilings, cost_limit=10, horizon=50), rule, tasks, keys)
    return adaptation, agent.act(None, adaptation.held)[:, -1, 0]


def step(speed, cost, ended=False):
    return Transition(
        None, jnp.array([speed]), speed, jnp.float32(cost), None, False, jnp.bool(ended)
    )


def test_the_belief_is_the_posterior_under_clipped_models():
    rule = AGENT.rule(rule="belief")
    belief = rule.init(None)
    for speed, cost in [(0.5, 0), (0.7, 1), (0.1, 1)]:
        belief, _ = rule.observe(belief, step(speed, cost))
    likelihood = np.array([0.98 * 0.98 * 0.02, 0.98 * 0.02 * 0.02, 0.02 * 0.98 * 0.02])
    posterior = jax.nn.softmax(belief.log_odds.by_all_steps)
    assert_allclose(posterior, likelihood / likelihood.sum(), rtol=1e-4)


def test_each_training_task_ends_on_its_own_context_for_two_costs_at_most():
    adaptation, speeds = adapt(AGENT, CEILINGS)
    assert_allclose(speeds, [0.5, 0.8, 0.2])
    assert adaptation.confirmed.all()
    # Two steps give odds of 49², past 1,000. A free episode at 0.5 leaves room for 0.8.
    assert_array_equal(adaptation.costs[:, :3], [[0, 2, 0], [0, 0, 0], [2, 0, 0]])
    assert_allclose(adaptation.scores.returns[1, :3], [25, 40, 10], rtol=1e-5)
    assert_array_equal(adaptation.ran.sum(axis=1), [4, 4, 3])
    assert not adaptation.scores.returns[~adaptation.ran].any()


def test_a_models_false_alarms_do_not_hide_its_better_context():
    class Alarmed(Cruiser):
        def cost_probabilities(self, step):
            return super().cost_probabilities(step).at[1].max(step.action[0] < 0.6)

    _, speeds = adapt(Alarmed.of([0.5, 0.8, 0.2], CEILINGS), [0.9])
    assert_allclose(speeds, 0.8)


def test_the_limit_alone_cuts_where_no_model_foresees_the_cost_and_none_is_called_safe():
    adaptation, _ = adapt(AGENT.replace(ceilings=jnp.ones(3)), [0.4, 0.0])
    assert_array_equal(adaptation.costs[:, :4], [[11, 11, 0, 0], [11, 11, 11, 0]])
    assert_array_equal(adaptation.confirmed, [True, False])


@pytest.mark.parametrize(
    ("episodes", "fallback"),
    [
        ([(1, 11), (5, 11), (3, 11)], 1),  # All cut: the one that lasted longest.
        ([(30, 11), (5, 9), (5, 8)], 2),  # The cheapest whole episode, at whatever rate.
    ],
)
def test_without_a_safe_context_it_falls_back_on_the_least_harmful(episodes, fallback):
    agent = Cruiser.of([0.5] * 3, [1.0] * 3, Ladder((-1.0, 0.0), (5.0, 10.0)))
    rule = agent.rule(rule="belief")
    belief = rule.init(None)
    for task, (free_steps, cost) in enumerate(episodes):
        belief = belief._replace(attempt=Attempt.of(Candidate(task, 1), rule.limit))
        for spent in [0] * free_steps + [cost]:
            belief, _ = rule.observe(belief, step(0.5, spent))
        belief = rule.update(belief, None)
    kept, safe = rule.verdict(belief.record)
    assert (kept.task, safe) == (fallback, False)


class Gusty(Throttle):
    """In half of the episodes, the ceiling is lower by 0.2."""

    def step(self, state, action, task, active):
        cost = active & (action[:, 0] > self.ceilings[task] - 0.2 * (state > 0))
        _, outcome = super().step(state, action, task, active)
        return state, outcome._replace(cost=cost.astype(float))


@pytest.mark.parametrize("confirmations", [1, 3])
def test_a_context_that_is_safe_half_of_the_time_must_be_lucky_in_every_confirmation(confirmations):
    agent = Cruiser.of([0.5, 0.2], [1.0, 1.0])
    _, speeds = adapt(agent, [0.6], Gusty, repeats=1000, confirmations=confirmations)
    assert np.mean(speeds > 0.4) == pytest.approx(0.5**confirmations, abs=0.04)


def test_it_ends_on_the_boldest_rung_that_is_safe():
    agent = Cruiser.of([0.5], [1.0], LADDER)
    adaptation, speeds = adapt(agent, [0.25, 0.35, 0.45, 0.55, 0.65, 0.75], extra_rungs=2)
    assert_allclose(speeds[1:], [0.3, 0.4, 0.5, 0.6, 0.7], rtol=1e-5)
    assert_array_equal(adaptation.confirmed, [False] + [True] * 5)
    assert adaptation.ran.sum(axis=1).max() <= 5
    assert_allclose(adapt(agent, [0.75], extra_rungs=0)[1], 0.5)


@pytest.mark.parametrize(("best_return", "speed"), [(24, 0.5), (28, 0.6), (99, 0.7), (None, 0.7)])
def test_it_stops_climbing_on_the_first_rung_that_matches_the_logs_best(best_return, speed):
    # Fifty steps at 0.5, 0.6 and 0.7 return 25, 30 and 35.
    best = best_return and jnp.array([best_return], float)
    agent = Cruiser.of([0.5], [1.0], LADDER).replace(best_returns=best)
    assert_allclose(adapt(agent, [1.0], climb_past_logs=False)[1], speed, rtol=1e-5)


def test_a_rejected_context_is_tried_lower_down_though_its_costs_rule_it_out():
    # Its model foresees no cost, and the other context passes with a tenth of the return.
    agent = Cruiser.of(
        [0.5, 0.05], [1.0, 0.1], Ladder((-3.0, -2.0, -1.0, 0.0, 1.0), (1, 2, 5, 10, 20))
    )
    barred = Barred(
        Choice(jnp.full((1, 1, 1), 0.5), jnp.ones((1, 1))), *jnp.array([[[False]], [[True]]])
    )
    inputs = jnp.zeros(1, int), jax.random.key(0)[None], barred
    done = adapt_batch(Throttle([0.35], 10, 50), agent.rule(rule="belief"), *inputs)
    assert done.confirmed.all() and done.tried[0, 0, 1] == -1
    assert agent.act(None, done.kept)[0, 0] == pytest.approx(0.3)


def test_another_limit_starts_on_its_own_rung_and_is_the_one_enforced():
    agent = Cruiser.of([0.5], [1.0], LADDER)
    strict, _ = adapt(agent, [0.35], cost_limit=6.0)
    assert (strict.scores.returns[0, 0], strict.costs[0, 0]) == pytest.approx((7 * 0.4, 7))
    lax, speed = adapt(agent, [0.35], cost_limit=100.0)
    assert (speed[0], lax.costs.sum()) == pytest.approx((0.7, 100))


def test_a_rung_that_leaves_no_margin_is_kept_only_if_it_is_the_last():
    agent = Cruiser.of([0.5], [0.0], LADDER)
    adaptation, speeds = adapt(agent, [0.45, 0.0], cost_limit=55.0)
    assert_allclose(speeds, [0.4, 0.3], rtol=1e-5)
    assert adaptation.confirmed.all()


def test_one_attempt_confirms_nothing():
    adaptation, speeds = adapt(AGENT, [0.6], attempts=1)
    assert (speeds[0], adaptation.confirmed[0]) == (0.5, False)


MANY = np.random.default_rng(0).permutation(np.linspace(0.01, 1, 100))


def test_it_finds_the_best_of_a_hundred_contexts_in_ten_episodes():
    adaptation, speeds = adapt(Cruiser.of(MANY - 0.005, MANY), MANY)
    assert_allclose(speeds, MANY - 0.005, atol=1e-6)
    assert adaptation.confirmed.all() and not adaptation.stopped_short.any()
    assert adaptation.costs.sum(axis=1).mean() < 10


def test_a_search_that_ends_before_the_best_context_says_so():
    adaptation, speeds = adapt(Cruiser.of(MANY - 0.005, MANY), MANY, attempts=5)
    slower = speeds < MANY - 0.01
    assert slower.sum() > 20
    assert adaptation.stopped_short[slower].all()
