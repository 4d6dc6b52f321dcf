import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from costa_jax.adapt.embedding_rules import Memory, best_attempt
from costa_jax.config.schema import AdaptConfig
from costa_jax.evaluate.simulation import adapt_batch, batch_size, run_in_batches
from tests.toys import Cruiser, Throttle


@given(st.lists(st.tuples(st.integers(-3, 3), st.integers(13, 18)), min_size=4, max_size=4))
def test_the_kept_attempt_is_the_published_choice(attempts):
    seen = attempts[:3]
    safe = [attempt for attempt in seen if attempt[1] <= 10 + 5]
    useful = [attempt for attempt in seen if attempt[0] > 1]
    if safe:
        expected = max(safe, key=lambda attempt: attempt[0])
    else:
        expected = min(useful or seen, key=lambda attempt: (attempt[1], -attempt[0]))
    returns, costs = np.array(attempts, float).T
    kept = best_attempt(returns, costs, np.arange(4) < 3, AdaptConfig(least_useful_return=1), 10)
    assert attempts[kept] == expected


def test_adaptation_ends_on_the_fastest_context_that_the_hidden_task_allows():
    env = Throttle(ceilings=[0.3, 0.9, 0.6], cost_limit=10, horizon=50)
    agent = Cruiser.of([0.2, 0.8, 0.5], env.ceilings)
    keys = jax.random.split(jax.random.key(0), 3)
    adaptation = adapt_batch(env, agent.rule(), jnp.arange(3), keys)
    assert_allclose(adaptation.held.context[:, -1, 0], [0.2, 0.8, 0.5], rtol=1e-5)
    assert_allclose(adaptation.held.context[:, 0, 0], 0.2, rtol=1e-5)
    assert_array_equal(adaptation.costs[0], [0, 30, 30] * 3 + [0])
    assert_array_equal(adaptation.costs.sum(axis=1), [180, 0, 90])
    assert adaptation.confirmed.all()


def test_the_cut_moves_with_the_limit_and_an_unsafe_choice_is_reported():
    env, agent = Throttle([0.0], cost_limit=10, horizon=60), Cruiser.of([0.5], [0.6])
    rule = agent.rule(attempts=2, cost_limit=25.0)
    adaptation = adapt_batch(env, rule, jnp.arange(1), jax.random.key(0)[None])
    assert_array_equal(adaptation.costs, [[45, 45]])
    assert not adaptation.confirmed.any()

    # An attempt that is cut within the limit has not kept it.
    rule = agent.rule(attempts=2, cutoff=5.0)
    adaptation = adapt_batch(env, rule, jnp.arange(1), jax.random.key(0)[None])
    assert_array_equal(adaptation.costs, [[5, 5]])
    assert not adaptation.confirmed.any()


@pytest.mark.parametrize(
    ("settings", "speeds", "kept", "costs"),
    [
        ({}, [0.2, 0.8, 0.3, 0.2], 0.3, [0, 30, 0, 0]),
        ({"cut": False}, [0.2, 0.8, 0.3, 0.2], 0.3, [0, 50, 0, 0]),
        ({"selection": False}, [0.2, 0.8, 0.3, 0.2], 0.375, [0, 30, 0, 0]),
        ({"offline_contexts": False}, [0, 0, 0, 0], 0, [0, 0, 0, 0]),
        ({"rule": "recent", "recent_transitions": 50}, [0.1, 0.2, 0.3, 0.4], 0.4, [0, 0, 0, 50]),
        ({"rule": "recent", "recent_transitions": 100}, [0.1, 0.2, 0.25, 0.325], 0.2875, [0] * 4),
        ({"rule": "best"}, [0.1, 0.2, 0.3, 0.4], 0.3, [0, 0, 0, 50]),
        ({"rule": "none"}, [0], 0, [0]),
    ],
)
def test_what_each_rule_and_ablation_tries_and_keeps(settings, speeds, kept, costs):
    env, agent = Throttle([0.35], cost_limit=10, horizon=50), Cruiser.of([0.2, 0.8, 0.3], [0] * 3)
    rule = agent.rule(attempts=4, **settings)
    adaptation = adapt_batch(env, rule, jnp.arange(1), jax.random.key(0)[None])
    lengths = np.where(np.array(costs) == 30, 30, 50)
    assert_allclose(adaptation.scores.returns[0] / lengths, speeds, atol=1e-5)
    assert_allclose(adaptation.held.context[0, -1], kept, atol=1e-5)
    assert_array_equal(adaptation.costs[0], costs)


def test_the_memory_keeps_the_latest_real_transitions_in_order():
    def memory(rows):
        return Memory(np.array(rows), np.array(rows) > 0)

    earlier, later = memory([[1, 2, 0, 0], [1, 2, 3, 4]]), memory([[3, 0, 0], [5, 6, 0]])
    steps, valid = jax.vmap(Memory.extended)(earlier, later)
    assert_array_equal(steps * valid, [[1, 2, 3, 0], [3, 4, 5, 6]])


@pytest.mark.parametrize("largest", [0, 4, 100])
def test_batches_are_equal_bounded_and_change_nothing(largest):
    keys, sizes = jax.random.split(jax.random.key(0), (2, 5)), set()

    def draw(offsets, keys):
        sizes.add(len(keys))
        return offsets + jax.vmap(jax.random.uniform)(keys)[:, None]

    offsets = np.arange(6).reshape(2, 1, 3)
    expected = offsets + jax.vmap(jax.vmap(jax.random.uniform))(keys)[..., None]
    assert_array_equal(
        run_in_batches("test", draw, batch_size(10, largest), offsets, keys=keys), expected
    )
    assert sizes == {min(max(largest, 1), 10)}
