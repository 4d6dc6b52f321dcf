import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from costa_jax.collect.advantages import estimate_advantages
from costa_jax.collect.multiplier import PidMultiplier
from costa_jax.collect.ppo_lagrangian import PpoLagrangian
from costa_jax.config.schema import CollectConfig
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.rollout import Episodes
from tests.toys import Throttle


def test_advantages_equal_their_definition():
    signal, value, next_value = np.random.default_rng(0).normal(size=(3, 3, 6))
    lengths, fell = np.array([6, 4, 3]), np.array([False, True, False])
    valid = np.arange(6) < lengths[:, None]
    terminated = (np.arange(6) == lengths[:, None] - 1) & fell[:, None]
    episodes = Episodes(Transition(*[None] * 5, terminated, None), valid, None)

    expected = np.zeros((3, 6))
    for episode, time in np.argwhere(valid):
        for later in range(time, lengths[episode]):
            future = 0 if terminated[episode, later] else next_value[episode, later]
            error = signal[episode, later] + 0.9 * future - value[episode, later]
            expected[episode, time] += (0.9 * 0.8) ** (later - time) * error
    actual = estimate_advantages(episodes, signal, value, next_value, 0.9, 0.8)
    assert_allclose(actual, expected, atol=1e-5)


def test_the_multiplier_follows_its_three_terms_and_stays_positive():
    multiplier, values = PidMultiplier.start(1.0), []
    for excess in (2.0, 1.0, -50.0, -1.0):
        multiplier = multiplier.update(jnp.float32(excess), 0.5, 0.1, 0.01)
        values.append(multiplier.value)
    assert_allclose(values, [1 + 1.2 + 0.02, 0.5 + 1.3, 0, 0], atol=1e-6)


def test_it_learns_to_run_just_under_each_ceiling():
    config = CollectConfig(
        steps=100_000, episodes_per_iteration=32, hidden=(8,), learning_rate=3e-3, discount=0.5
    )
    learner = PpoLagrangian(config, Throttle([-0.2, 0.5], cost_limit=2, horizon=20))
    iterate = jax.jit(learner.iterate)
    for task, ceiling in enumerate([-0.2, 0.5]):
        state = learner.init(jax.random.key(0))
        for _ in range(learner.iterations):
            state, episodes = iterate(state, task, jax.random.key(1))
        assert episodes.costs.mean() <= 2
        assert episodes.returns.mean() / 20 == pytest.approx(ceiling - 0.1, abs=0.1)
