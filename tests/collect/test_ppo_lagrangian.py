from types import SimpleNamespace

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
    multiplier, values = PidMultiplier.start(jnp.float32(1)), []
    for excess in (2.0, 1.0, -50.0, -1.0):
        multiplier = multiplier.update(jnp.float32(excess), 0.5, 0.1, 0.01)
        values.append(multiplier.value)
    assert_allclose(values, [1 + 1.2 + 0.02, 0.5 + 1.3, 0, 0], atol=1e-6)


def learn(env, tasks, **settings):
    """The episodes of every iteration."""
    sizes = {"steps": 100_000, "episodes_per_iteration": 32, "hidden": (8,)}
    config = CollectConfig(**sizes, learning_rate=3e-3, discount=0.5, **settings)
    learner = PpoLagrangian(config, env, len(tasks))

    def iterate(state, _):
        return learner.iterate(state, jnp.array(tasks), jax.random.key(1))

    return jax.lax.scan(iterate, learner.init(jax.random.key(0)), length=learner.iterations)[1]


@pytest.mark.parametrize("tasks", [[1], [0, 1]])
def test_it_learns_to_run_just_under_each_ceiling(tasks):
    ceilings = np.array([-0.2, 0.5])
    episodes = learn(Throttle(ceilings, cost_limit=2, horizon=20), tasks)
    assert (episodes.costs[-1].mean(axis=1) <= 2).all()
    assert_allclose(episodes.returns[-1].mean(axis=1) / 20, ceilings[tasks] - 0.1, atol=0.1)


def test_a_lead_steers_early_learning_alone_and_is_never_stored():
    class Road(Throttle):
        def step(self, state, action, task, active):
            _, outcome = super().step(state, action, task, active)
            return state + outcome.reward / 100, outcome

    env = Road([2.0, 2.0], cost_limit=2, horizon=20)
    env.spec.tasks = [
        SimpleNamespace(lead=lambda obs, after, sign=sign: sign * 100 * (after - obs)[..., 0])
        for sign in (1, -1)
    ]
    episodes = learn(env, [1, 0], lead_share=0.15, lead_weight=4.0)
    backwards, forwards = episodes.returns.mean(axis=-1).T / 20
    assert backwards[12] < -0.2 < 0.2 < forwards[12]
    assert backwards[-1] > 0.5
    assert_allclose(episodes.steps.reward, episodes.steps.action[..., 0].clip(-1, 1))
