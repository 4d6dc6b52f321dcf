from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from costa_jax.collect.advantages import estimate_advantages
from costa_jax.collect.loop import COLLECTORS
from costa_jax.collect.trust_region import Effect
from costa_jax.config.schema import CollectConfig
from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.multiplier import PidMultiplier
from tests.toys import Throttle


def test_advantages_equal_their_definition():
    signal, value, next_value = np.random.default_rng(0).normal(size=(3, 3, 6))
    lengths, fell = np.array([6, 4, 3]), np.array([False, True, False])
    valid = np.arange(6) < lengths[:, None]
    terminated = (np.arange(6) == lengths[:, None] - 1) & fell[:, None]
    truncated = np.zeros((3, 6), bool)
    truncated[0, 2] = True  # A second episode follows in this row.
    episodes = Episodes(Transition(*[None] * 5, terminated, truncated), valid, None)

    expected = np.zeros((3, 6))
    for episode, time in np.argwhere(valid):
        for later in range(time, lengths[episode]):
            future = 0 if terminated[episode, later] else next_value[episode, later]
            error = signal[episode, later] + 0.9 * future - value[episode, later]
            expected[episode, time] += (0.9 * 0.8) ** (later - time) * error
            if truncated[episode, later]:
                break
    actual = estimate_advantages(episodes, signal, value, next_value, 0.9, 0.8)
    assert_allclose(actual, expected, atol=1e-5)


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

    states = jax.vmap(learner.init)(jax.random.key(0)[None])
    return jax.lax.scan(iterate, states, length=learner.iterations)[1]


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


@pytest.mark.parametrize(
    ("effect", "overspend", "shortened"),
    [
        pytest.param(lambda x: Effect(x, 0, 0.02 * x**2), -1, 2, id="to the trust region"),
        pytest.param(lambda x: Effect(x, x, 0), -0.6, 3, id="to the slack"),
        pytest.param(lambda x: Effect(0.9 - x, 0, 0), -1, 1, id="until reward does not fall"),
        pytest.param(lambda x: Effect(-x, -x, 0), 1, 0, id="not for reward while it overspends"),
        pytest.param(lambda x: Effect(x, x, 0), 1, np.inf, id="to nothing"),
    ],
)
def test_cpos_line_search_shortens_a_step(effect, overspend, shortened):
    cpo = COLLECTORS["cpo"](CollectConfig(), env=None)
    step = cpo.search(1.0, lambda x: cpo.accepts(effect(x), jnp.array([overspend])))
    assert step == pytest.approx(0.8**shortened)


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
