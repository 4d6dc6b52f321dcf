from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from costa_jax.collect.loop import COLLECTORS
from costa_jax.config.schema import CollectConfig
from costa_jax.multiplier import PidMultiplier
from tests.toys import Throttle


def test_the_multiplier_follows_its_three_terms_and_stays_positive():
    multiplier, values = PidMultiplier.start(jnp.float32(1)), []
    for excess in (2.0, 1.0, -50.0, -1.0):
        multiplier = multiplier.update(jnp.float32(excess), 0.5, 0.1, 0.01)
        values.append(multiplier.value)
    assert_allclose(values, [1 + 1.2 + 0.02, 0.5 + 1.3, 0, 0], atol=1e-6)


def learn(env, tasks, algo="ppo_lagrangian", **settings):
    """The episodes of every iteration."""
    sizes = {"steps": 100_000, "episodes_per_iteration": 32, "hidden": (8,)}
    rates = {"learning_rate": 3e-3, "value_learning_rate": 3e-3, "value_epochs": 5}
    config = CollectConfig(algo, **sizes, **rates, discount=0.5, cost_target=0.6, **settings)
    learner = COLLECTORS[algo](config, env, len(tasks))
    keys = jax.random.key(1)[None]

    def iterate(states, _):
        states, episodes = learner.iterate(states, jnp.array([tasks]), keys, jnp.ones(1, bool))
        return states, jax.tree.map(lambda x: x[0], episodes)

    @jax.jit
    def run():
        states = jax.vmap(learner.init)(jax.random.key(0)[None])
        return jax.lax.scan(iterate, states, length=learner.iterations)[1]

    return jax.device_get(run())


@pytest.mark.parametrize(
    ("algo", "tasks"), [("ppo_lagrangian", [0, 1]), ("trpo_lagrangian", [0, 1]), ("cpo", [0])]
)
def test_a_safe_collector_learns_to_run_just_under_each_ceiling(algo, tasks):
    ceilings = np.array([-0.2, 0.5])
    episodes = learn(Throttle(ceilings, cost_limit=2, horizon=20), tasks, algo)
    assert (episodes.costs[-1].mean(axis=1) <= 2).all()
    assert_allclose(episodes.returns[-1].mean(axis=1) / 20, ceilings[tasks] - 0.1, atol=0.1)


@pytest.mark.parametrize("algo", ["ppo", "trpo"])
def test_the_others_learn_to_run_flat_out(algo):
    episodes = learn(Throttle([0.5], cost_limit=2, horizon=20), [0], algo)
    assert episodes.returns[-1].mean() > 19
    assert episodes.costs[-1].mean() > 19


def test_early_costs_do_not_hold_a_collector_back_long_after_they_have_ended():
    episodes = learn(Throttle([0.5], cost_limit=2, horizon=20), [0], initial_multiplier=1000.0)
    assert episodes.returns[-1].mean() / 20 > 0.25


@pytest.mark.slow
def test_a_lead_steers_early_learning_alone_and_is_never_stored():
    class Road(Throttle):
        def step(self, state, action, task, active):
            _, outcome = super().step(state, action, task, active)
            return state + outcome.reward / 100, outcome

    env = Road([2.0, 2.0], cost_limit=2, horizon=20)
    env.family = SimpleNamespace(
        lead=lambda task, obs, after: (1 - 2 * task) * 100 * (after - obs)[..., 0]
    )
    episodes = learn(env, [1, 0], lead_share=0.15, lead_weight=4.0)
    backwards, forwards = episodes.returns.mean(axis=-1).T / 20
    assert backwards[12] < -0.2 < 0.2 < forwards[12]
    assert backwards[-1] > 0.5
    assert_allclose(episodes.steps.reward, episodes.steps.action[..., 0].clip(-1, 1), atol=1e-6)
