"""Anchored CPQ on problems whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from costa_jax import make_config
from costa_jax.config.requirements import check_read
from costa_jax.errors import InputError
from costa_jax.train.learners.anchored_cpq import unknown_actions
from costa_jax.train.policy_stage import blank_batch, draw_rows, make_batch
from tests.toys import ACTIONS, QUICK, repeat, sampler_of, toy_trainer, transitions, with_kl

CONTEXT = jnp.zeros((1, 1, 4))


def fit(log, cost_limit, behaviour_kl=None, **cpq):
    """The action and the cost critic, in the log's one state."""
    settings = {f"cpq.{name}": x for name, x in ({"episode_return_weight": 0} | cpq).items()}
    settings |= {"learner": "cpq", "cpq.anchored": True, "cpq.ood_term": bool(behaviour_kl)}
    shared = {name: x for name, x in QUICK.items() if not name.startswith("cpq")}
    learner = toy_trainer([log], cost_limit, shared | settings).learner
    sampler = sampler_of([log], cost_limit)
    others = with_kl(lambda _, *x: behaviour_kl(*x))

    def update(state, key, step):
        rows = draw_rows(learner, sampler, key)
        batch = make_batch(learner, rows, CONTEXT, None)._replace(others=others)
        return learner.update(state, batch, jax.random.fold_in(key, 1))

    first = jax.jit(learner.init)(jax.random.key(0), blank_batch(learner, 4))
    state = repeat(update, first, learner.settings.steps)
    inputs = state.model.params["critics"]["cost"], log.obs[0], CONTEXT[0, 0]
    return (
        float(learner.act(state, log.obs[0], CONTEXT[0, 0], 0.0, None)[0]),
        lambda action: float(learner.ensemble(1).apply(*inputs, jnp.array([action]))[0]),
    )


def test_reward_pulls_the_actor_by_so_many_of_the_logs_deviations_whatever_its_size():
    logged = np.random.default_rng(0).normal(0, 0.1, 2000)
    # A shift of x deviations gives the anchor a variance of 1 + x², and the actor as much. So a
    # linear reward has the spread √(2 + x²), and x = pull · (1 + x²) / √(2 + x²): at 0.6, a half.
    for scale in (0.3, 10):
        action, _ = fit(transitions(0 * logged, logged, reward=scale * logged), 1, reward_pull=0.6)
        assert action == pytest.approx(0.05, abs=0.015)


def test_the_gate_keeps_the_actor_from_a_reward_that_costs():
    # The limit allows every episode, so the anchor alone gives the mean action, 0.
    log = transitions(0 * ACTIONS, ACTIONS, reward=ACTIONS, cost=(ACTIONS + 1) / 2)
    assert fit(log, 1, gate_share=5, reward_pull=1)[0] > 0.3
    assert fit(log, 1, gate_share=0.05, reward_pull=1)[0] < -0.3


@pytest.mark.parametrize("weight", [0, 3])
def test_the_anchor_is_the_weighted_mean_of_the_safe_episodes(weight):
    ranks = np.linspace(0, 1)
    mean = np.average(ranks - 1, weights=np.exp(weight * np.interp(ranks, [0, 0.5], [0, 1])))
    log = transitions(0 * ACTIONS, ACTIONS, reward=ACTIONS, cost=3 * (ACTIONS > 0))
    action, _ = fit(log, 1, reward_pull=0, cost_pull=0, episode_return_weight=weight)
    assert action == pytest.approx(mean, abs=0.06)


@pytest.mark.slow
def test_the_behaviour_model_closes_the_gate_on_actions_that_the_logs_lack():
    logged = np.random.default_rng(0).normal(0, 0.1, 2000)
    log = transitions(0 * logged, logged, reward=logged)
    free, cost = fit(log, 10, reward_pull=3)
    assert free > 0.4
    assert cost(0.4) == pytest.approx(0, abs=0.05)
    held, cost = fit(log, 10, lambda _, action: action[..., 0] ** 2, reward_pull=3)
    assert held < 0.3
    assert cost(0.4) > 0.4


def test_each_tasks_threshold_flags_the_same_share_of_its_own_logged_actions():
    kl = np.random.default_rng(0).exponential([[1], [30]], (2, 1000))
    assert unknown_actions(kl, kl, 0.95).sum(axis=1).tolist() == [50, 50]


@pytest.mark.parametrize(
    ("preset", "settings", "anchored"),
    [
        ("cpu", {}, True),
        ("accelerator", {"cpq.ood_term": False}, True),
        ("paper", {}, False),
        ("cpu", {"cpq.conservative_weight": 7, "cpq.anchored": False}, False),
        ("cpu", {"cpq.multiplier": "pid"}, False),
    ],
)
def test_each_form_reads_its_own_settings(preset, settings, anchored):
    config = make_config("ant-dir-safe", preset, {"learner": "cpq", **settings})
    assert config.cpq.anchored == anchored
    own, other = ("cpq.proposals", "cpq.cost_pull")[:: -1 if anchored else 1]
    with pytest.raises(InputError, match=other):
        check_read(config, [own, other])


def test_a_setting_that_only_the_published_form_reads_is_refused():
    with pytest.raises(InputError, match=r"only for published; set cpq\.anchored = false"):
        make_config("ant-dir-safe", "cpu", {"learner": "cpq", "cpq.conservative_weight": 7})
