"""Both policy learners on small constrained problems whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.train.learners.iql import expectile_loss, imitation_weights
from costa_jax.train.learners.learner import Batch
from costa_jax.train.policy_stage import blank_batch
from tests.marks import slow
from tests.toys import ACTIONS, QUICK, START, fork, repeat, toy_trainer, train, transitions, with_kl

KEY = jax.random.key(0)


@pytest.mark.accelerator
@pytest.mark.parametrize(
    ("learner", "precision"),
    [slow("cpq", "float32"), ("in-sample", "float32"), slow("in-sample", "bfloat16")],
)
def test_the_fast_road_is_taken_only_where_its_toll_is_within_the_limit(learner, precision):
    logs = [fork(toll=0), fork(toll=3)]
    # Nothing but the learned context tells the policy which task it is in.
    context = {
        "steps": 400,
        "hidden": [16],
        "learning_rate": 3e-3,
        "episode_contexts": 0,
        "transitions": 64,
    }
    cost_model = {"steps": 200, "learning_rate": 1e-2}
    settings = QUICK | {"learner": learner, "context": context, "cost_model": cost_model}
    settings |= {"cpq.conservative_weight": 0.1, "precision": precision}
    trainer = toy_trainer(logs, cost_limit=1, settings=settings)
    agents = [Agent.of(trainer, train(trainer, logs, seed)) for seed in range(3)]
    actions = np.stack([x.act(START, Choice(x.offline_contexts, 0.0)) for x in agents], axis=1)
    # Only an action's sign picks the road, so one seed's margin is down to rounding.
    for margins in (actions[0], -actions[1]):
        assert (margins > 0).all()
        assert (np.median(margins, axis=0) > 0.2).all()


@pytest.mark.slow
def test_the_ladder_rises_from_what_the_limit_allows_to_what_four_limits_do():
    # One step earns its action, and costs 0, 3 or 9 by thirds of the range.
    cost = np.select([ACTIONS < -1 / 3, ACTIONS < 1 / 3], [0, 3], 9)
    logs = [transitions(0 * ACTIONS, ACTIONS, reward=ACTIONS, cost=cost)] * 2
    trainer = toy_trainer(logs, cost_limit=1, settings=QUICK)
    agent = Agent.of(trainer, train(trainer, logs))

    def action(boldness):
        return agent.act(logs[0].obs[0], Choice(agent.offline_contexts[0, 0], boldness))[..., 0]

    assert -2 / 3 < action(agent.ladder.boldness_for(1)) < -1 / 3
    assert 0 < action(agent.ladder.boldness_for(4)) < 1 / 3
    assert (np.diff(action(jnp.array(agent.ladder.boldness))) > 0).all()


def fit_policy(log, cost_limit, settings, steps, others=None):
    learner = toy_trainer([log], cost_limit, QUICK | settings).learner
    context = jnp.zeros((1, 1, 4))

    def update(state, key, step):
        rows = jax.random.randint(key, (1, 128), 0, len(log.obs))
        merit = jnp.zeros((1, 2, 128))
        steps = jax.tree.map(lambda x: jnp.asarray(x)[rows], log)
        batch = Batch(steps, context, step, merit, others)
        return learner.update(state, batch, jax.random.fold_in(key, 1))

    return (
        learner,
        repeat(update, jax.jit(learner.init)(KEY, blank_batch(learner, 4)), steps).model.params,
        context[0, 0],
    )


@pytest.mark.parametrize("rule", ["adam", slow("pid")])
def test_the_lagrangian_variant_finds_the_constrained_optimum_and_its_multiplier(rule):
    # Maximise 8a - 4a² subject to 2a + 2 <= 2.5: a = 0.25, with a multiplier of 3.
    log = transitions(0 * ACTIONS, ACTIONS, 8 * ACTIONS - 4 * ACTIONS**2, 2 * ACTIONS + 2)
    cpq = {"lagrangian": True, "lagrangian_learning_rate": 5e-3, "ood_term": False}
    cpq |= {"multiplier": rule, "integral_gain": 0.02}
    settings = {"learner": "cpq"} | {f"cpq.{name}": value for name, value in cpq.items()}
    learner, params, context = fit_policy(log, 2.5, settings, steps=3000)
    assert learner.actor.apply(params["actor"], log.obs[0], context) == pytest.approx(
        0.25, abs=0.06
    )
    assert params["cost_multiplier"] == pytest.approx(3, abs=0.4)


@pytest.mark.parametrize("rule", ["adam", "pid"])
def test_each_tasks_multiplier_follows_its_own_cost_and_counts_before_it_moves(rule):
    log = transitions(0 * ACTIONS, ACTIONS)
    cpq = {"lagrangian": True, "task_multipliers": True, "ood_term": False, "multiplier": rule}
    learner = toy_trainer([log] * 2, 1, {"learner": "cpq", "cpq": cpq}).learner

    class KnownCosts(type(learner)):
        def cost_value(self, critics, obs, batch, action):
            return jnp.array([[5.0], [0.0]]) + 0 * action[..., 0]

        def reward_values(self, critics, obs, batch, action):
            return 0 * action[None, ..., 0]

    learner = KnownCosts(learner.settings, learner.problem, learner.config)
    state = jax.jit(learner.init)(KEY, blank_batch(learner, 4))
    batch = Batch(jax.tree.map(lambda x: np.stack([x[:8]] * 2), log), jnp.ones((2, 1, 4)))
    early, late = (
        jax.jit(learner.update)(state, batch._replace(step=step), KEY)[0].model.params
        for step in (9, 10)
    )
    assert early["cost_multiplier"].tolist() == [1, 1]
    assert late["cost_multiplier"][0] > 1 == late["cost_multiplier"][1]
    certain = batch.steps.action, jnp.zeros((2, 8))
    assert learner.actor_loss(state.model.params, batch, *certain)[1]["actor_loss"] == 2.5


@pytest.mark.parametrize(("ood_term", "expected"), [(True, 3), (False, 0)])
def test_the_ood_term_raises_the_cost_of_unknown_actions_alone(ood_term, expected):
    log = transitions(0 * ACTIONS, -np.abs(ACTIONS))
    settings = {"learner": "cpq", "cpq.ood_term": ood_term, "cpq.actor_learning_rate": 0}
    learner, params, context = fit_policy(
        log,
        2,
        settings,
        steps=800,
        others=with_kl(lambda _, __, a: 100 * (a[..., 0] > 0.4)),
    )
    actions = jnp.array([[-0.5], [0.45]])
    known, unknown = learner.ensemble(1).apply(
        params["critics"]["cost"], log.obs[0], context, actions
    )[0]
    assert known == pytest.approx(0, abs=0.1)
    assert unknown == pytest.approx(expected, abs=0.3 + expected / 3)


@pytest.mark.slow
def test_each_cpq_term_has_a_gradient_in_its_own_parameters_alone():
    log = fork(toll=3)
    learner = toy_trainer([log], 1, {"learner": "cpq", "cpq.lagrangian": True}).learner
    state = jax.jit(learner.init)(KEY, blank_batch(learner, 4))
    state.model.params["cost_multiplier"] += 1
    batch = Batch(jax.tree.map(lambda x: x[None, :32], log), jnp.ones((1, 1, 4)))
    draws = learner.draw(KEY, (1, 32, 1))
    actions = draws.uniform_action

    def moved(term):
        grads, _ = jax.jit(jax.grad(term, has_aux=True))(state.model.params)
        grads |= grads.pop("critics")
        return {name for name, grad in grads.items() if optax.tree.norm(grad) > 0}

    def actor_loss(step):
        def loss(params):
            inputs = params["actor"], batch.steps.obs, batch.context
            policy = learner.actor.apply(*inputs, method="distribution")
            return learner.actor_loss(
                params, batch._replace(step=step), *policy.squashed_sample(draws.actor_noise)
            )

        return loss

    assert moved(actor_loss(step=9)) == {"actor", "log_temperature"}
    assert moved(actor_loss(step=10)) == {"actor", "log_temperature", "cost_multiplier"}
    inputs = state.target_critics, batch, actions[0], actions[:, None]
    assert moved(lambda p: learner.critic_loss(p["critics"], *inputs)) == {"reward", "cost"}
    for kl, expected in {100: {"cost", "log_ood_multiplier"}, 0: set()}.items():
        told = batch._replace(others=with_kl(lambda kl, _, a: a[..., 0] + kl, kl))
        assert moved(lambda p, told=told: learner.ood_term(p, told, actions)) == expected


@pytest.mark.parametrize(
    ("gate", "expected"),
    [
        ({}, [4, 2]),
        slow({"cost_gate": 0.5}, [2, 2]),
        ({"gate_share": 0.1}, [2, 2]),
        slow({"gate_share": 0.5}, [4, 2]),
    ],
)
def test_in_sample_values_bootstrap_through_time_outs_unless_gated(gate, expected):
    log = transitions(0 * ACTIONS, ACTIONS, reward=2, cost=1, terminated=False, truncated=True)
    settings = {"policy.discount": 0.5, "in_sample": gate | {"learning_rate": 1e-2}}
    learner, params, context = fit_policy(log, 10, settings, steps=1500)
    values = learner.ensemble(2).apply(params["values"], log.obs[0], context)
    assert_allclose(values, expected, atol=0.05)


def test_the_expectile_of_a_coin_is_its_level():
    slope = jax.grad(lambda value: expectile_loss(jnp.array([0.0, 1.0]) - value, 0.7))
    assert slope(0.7) == pytest.approx(0, abs=1e-6)
    assert slope(0.6) < 0 < slope(0.8)


def test_imitation_weights_are_scaled_per_task_capped_and_masked():
    advantage = jnp.array([[1.0, -1, 1, -1], [50, -50, 50, -50]])
    merit = jnp.log(jnp.array([1, 3, 0, 0]))
    expected = np.array([2, 3 * np.exp(-1), 0, 0])
    weights = imitation_weights(advantage, merit, max_weight=2)
    assert_allclose(weights, [expected / expected.sum()] * 2, atol=1e-5)
    assert_allclose(imitation_weights(advantage, merit - jnp.inf, max_weight=2), 0)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["in-sample", "cpq"])
def test_an_update_is_the_same_in_other_units_of_reward_and_cost(learner):
    def actor_after_updates(reward, cost):
        log = fork(toll=cost)
        log = log._replace(reward=reward * log.reward)
        own = toy_trainer([log], cost / 2, QUICK | {"learner": learner}).learner
        own = own.replace(problem=own.problem.in_units_of([log]))
        steps = jax.tree.map(lambda x: jnp.asarray(x)[None, :128], log)
        batch = Batch(
            steps,
            jnp.zeros((1, 1, 4)),
            0,
            jnp.zeros((1, 2, 128)),
            with_kl(lambda _, __, x: x[..., 0]),
        )
        state = repeat(lambda x, key, _: own.update(x, batch, key), own.init(KEY, batch), 20)
        return own.act(state, steps.obs, batch.context, 0.0, None)

    assert_allclose(actor_after_updates(1e4, 1e-3), actor_after_updates(1e-4, 1e3), atol=1e-3)
