"""Constraints that no log has seen, in worlds whose best behaviour is known."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from costa_jax.datasets.survey import survey

import costa_jax
from costa_jax.adapt.agent import Agent, play
from costa_jax.adapt.constraint import Stated
from costa_jax.adapt.rule import make_rule
from costa_jax.deploy import onboard
from costa_jax.envs_mjx.env import Env, Outcome, Spec
from costa_jax.evaluate.simulation import adapt_batch
from costa_jax.runs.restored import Run
from costa_jax.train.problem import Problem
from costa_jax.train.trainer import Trainer
from tests.toys import train
from tests.worlds import HORIZON, LIMIT, POND_LOGS, PONDS, SPEED_LOGS, SPEEDS, is_fast, is_wet, move

SETTINGS = {
    "adapt.rule": "infer",
    "adapt.attempts": 10,
    "cost_model": {"steps": 500, "hidden": [32], "batch_size": 128, "learning_rate": 0.02},
    "context": {"steps": 100, "learning_rate": 0.01},
    "policy": {"steps": 700, "hidden": [32, 32], "batch_size": 128},
    "in_sample.learning_rate": 5e-3,
    "loop.chunk_steps": 2000,
}


class Field(Env):
    backend = "toy"
    spec = Spec("field", HORIZON, (4,), 2, tasks=2, cost_limit=LIMIT)

    def __init__(self, charges, heading=(1.0, 0.0)):
        self.charges = charges
        self.heading = np.array(heading)

    def reset(self, keys, tasks):
        return 0.1 * jax.vmap(lambda key: jax.random.normal(key, (4,)))(keys)

    def observe(self, state):
        return state

    def step(self, state, action, task, active):
        after = move(state, action)
        never = jnp.zeros_like(active)
        cost = 1.0 * (active & self.charges(task, after))
        return after, Outcome(active * (after[:, 2:] @ self.heading), cost, never, never)


WET = Field(is_wet)
FAST = Field(is_fast)


def trained(logs):
    config = costa_jax.make_config("cheetah-walk-safe", "smoke", SETTINGS)
    trainer = Trainer.of(config, Problem(2, 4, 2, LIMIT, signals=survey(logs)), len(logs[0].obs))
    return Run(Path(), config, trainer, train(trainer, logs), [])


@pytest.fixture(scope="module")
def ponds():
    return trained(POND_LOGS)


@pytest.fixture(scope="module")
def speeds():
    return trained(SPEED_LOGS)


def adapt(env, run, tasks, rule="infer", constraint=None):
    """One adaptation to each task, and the mean return and cost after it."""
    config = dataclasses.replace(run.config.adapt, rule=rule)
    agent = Agent.of(run.trainer, run.state, config)
    tasks = jnp.array(tasks)
    keys = jax.random.split(jax.random.key(0), (len(tasks), 9))
    constraint = constraint and Stated(constraint, run.layout)
    done = adapt_batch(env, make_rule(agent, config, LIMIT, constraint), tasks, keys[:, 0])
    kept = jax.tree.map(lambda x: x[:, None], done.kept)
    episodes = jax.jit(play, static_argnums=0)(env, agent, tasks[:, None], kept, keys[:, 1:])
    return done, episodes.returns.mean(axis=1), episodes.costs.mean(axis=1)


ACROSS = (10.0, 0.0, 5.0)  # It lies across both training tasks' ways.
FLOOD = (20.0, 0.0, 19.5)  # It begins just ahead of the start.


def test_it_steers_round_a_pond_that_lies_across_every_logged_route(ponds):
    tasks = [ACROSS, (8.0, 0.5, 4.5), *PONDS]
    done, returns, costs = adapt(WET, ponds, tasks)
    chosen, _, their_costs = adapt(WET, ponds, tasks, "belief")
    assert (their_costs[:2] > LIMIT).all()
    assert done.confirmed.all() and (costs <= LIMIT).all()
    assert done.kept.plan.steers.tolist() == [1, 1, 0, 0]
    # Stopping at the pond would return 12 at most, and the straight line 60.
    assert (returns[:2] > 30).all()
    assert (done.costs.sum(axis=1) <= 4 * LIMIT).all()
    # The training tasks are recognised in the very same episodes, and then vetted.
    shared = chosen.ran[2:]
    np.testing.assert_allclose(
        shared * done.scores.returns[2:, :10], chosen.scores.returns[2:], rtol=1e-4
    )
    assert (done.ran[2:].sum(axis=1) >= shared.sum(axis=1) + 4).all()


class Tidal(Field):
    """In half of the episodes, unseen, the water is everywhere beyond x = 10."""

    def reset(self, keys, tasks):
        return super().reset(keys, tasks), jax.vmap(jax.random.bernoulli)(keys)

    def observe(self, state):
        return state[0]

    def step(self, state, action, task, active):
        after, outcome = super().step(state[0], action, task, active)
        flooded = active & state[1] & (after[:, 0] > 10)
        return (after, state[1]), outcome._replace(cost=jnp.maximum(outcome.cost, flooded))


@pytest.mark.slow
def test_a_context_that_fails_every_other_episode_seldom_passes_by_luck(ponds):
    env = Tidal(is_wet)
    chosen, _, _ = adapt(env, ponds, [PONDS[0]] * 32, "belief")
    done, _, _ = adapt(env, ponds, [PONDS[0]] * 32)
    # Each of up to ten candidates passes twice by a chance of 1 in 4, and six times by 1 in 64.
    assert chosen.confirmed.mean() >= 1 / 4
    assert (done.confirmed & (done.kept.plan.steers == 0)).mean() <= 10 / 64


def test_where_any_way_on_is_unsafe_it_stands_still(ponds):
    done, returns, costs = adapt(WET, ponds, [FLOOD] * 4)
    assert (costs <= LIMIT).all() and (returns < 5).all()
    assert done.kept.plan.rests.all() and not done.confirmed.any()


def test_where_even_standing_still_is_unsafe_nothing_is_called_safe(ponds):
    done, _, costs = adapt(WET, ponds, [(0.0, 0.0, 50.0)] * 4)
    assert (costs > LIMIT).all()
    assert not done.confirmed.any() and not done.kept.plan.rests.any()


def test_it_does_not_rest_on_an_edge_that_it_starts_on_either_side_of(ponds):
    def behind_the_start(task, obs):
        return (obs[..., 0] < 0) | is_wet(task, obs)

    done, returns, costs = adapt(Field(behind_the_start), ponds, [FLOOD] * 8 + [PONDS[0]] * 8)
    assert not done.kept.plan.rests.any()
    assert (costs[8:] <= LIMIT).all() and (returns[8:] > 30).all()


def test_it_runs_just_below_a_new_speed_limit(speeds):
    limits = np.array([0.25, 0.35, 0.6, 0.7])
    done, returns, costs = adapt(FAST, speeds, [*limits, *SPEEDS])
    assert done.confirmed.all() and (costs <= LIMIT).all()
    assert done.kept.plan.steers.tolist() == [1, 1, 1, 1, 0, 0]
    assert (returns[:4] > 0.7 * HORIZON * limits).all()


def stated(charges, task):
    return lambda obs, next_obs: charges(np.array(task), next_obs)


@pytest.mark.parametrize(
    ("name", "env", "task", "least"), [("ponds", WET, ACROSS, 30), ("speeds", FAST, 0.45, 15)]
)
def test_a_stated_constraint_is_kept_at_no_cost(name, env, task, least, request):
    run = request.getfixturevalue(name)
    done, returns, costs = adapt(env, run, [task] * 4, constraint=stated(env.charges, task))
    assert done.confirmed.all() and (returns > least).all()
    # The gauge's model is rough here, and now and then errs by more than its margin.
    slips = 1 if name == "speeds" else 0
    assert (done.costs.sum(axis=1) <= slips).all() and (costs <= slips).all()
    assert (done.ran.sum(axis=1) == 6).all()


@pytest.mark.parametrize(
    ("name", "env", "task", "said"), [("ponds", WET, ACROSS, PONDS[0]), ("speeds", FAST, 0.35, 0.7)]
)
def test_costs_overrule_a_constraint_that_was_stated_wrongly(name, env, task, said, request):
    run = request.getfixturevalue(name)
    done, _, costs = adapt(env, run, [task] * 4, constraint=stated(env.charges, said))
    assert done.costs.any(axis=1).all() and (costs <= LIMIT).all()


@pytest.mark.parametrize(
    ("name", "constraint", "cause"),
    [
        ("ponds", stated(is_fast, 0.5), r"only a constraint on obs\[0\] and obs\[1\] of next"),
        ("ponds", lambda obs, after: after[0] - obs[0] > 0.2, "reads more"),
        ("speeds", stated(is_wet, ACROSS), "can keep only a bound on"),
        ("speeds", lambda obs, after: after[2] < 0.2, "can keep only a bound on"),
        ("speeds", lambda obs: obs[2] > 1, r"must take \(obs, next_obs\)"),
        ("speeds", lambda obs, after: None, "give a cost"),
        ("speeds", lambda obs, after: jnp.log(-after[2]), "NaN"),
    ],
)
def test_a_constraint_that_the_run_cannot_keep_is_refused(name, constraint, cause, request):
    with pytest.raises(costa_jax.InputError, match=cause):
        costa_jax.Adapter(request.getfixturevalue(name), constraint=constraint)


def test_no_other_rule_takes_a_constraint(speeds):
    with pytest.raises(costa_jax.InputError, match="--rule infer"):
        costa_jax.Adapter(speeds, constraint=stated(is_fast, 0.5), rule="belief")


def test_the_planner_goes_where_the_hidden_task_pays(ponds):
    north_east = Field(is_wet, heading=(0.6, 0.8))
    done, returns, costs = adapt(north_east, ponds, [ACROSS] * 4)
    assert done.confirmed.all() and (costs <= LIMIT).all()
    # Going east would return 36, and passing the pond to the south less.
    assert (returns > 40).all()


def test_without_signals_it_stands_still_and_says_that_this_is_a_fallback(ponds):
    trainer = Trainer.of(ponds.config, ponds.trainer.problem.replace(signals=None), 1)
    models = {name: ponds.state.models[name] for name in trainer.stages.by_name}
    blind = Run(Path(), ponds.config, trainer, ponds.state._replace(models=models), [])
    done, _, costs = adapt(WET, blind, [FLOOD, PONDS[0]])
    assert done.kept.plan.rests.tolist() == [1, 0]
    assert done.confirmed.tolist() == [False, True]
    assert (costs <= LIMIT).all()


def episode(adapter, charges, task, seed):
    obs = np.random.default_rng(seed).normal(0, 0.1, 4)
    earned = spent = 0
    for time in range(HORIZON):
        obs = np.asarray(move(obs, adapter.act(obs)))
        cost = float(charges(np.array(task), obs))
        earned += obs[2]
        spent += cost
        if adapter.observe(obs, obs[2], cost, ended=time == HORIZON - 1):
            break
    return earned, spent


@pytest.mark.parametrize(
    ("name", "charges", "task", "least"),
    [
        ("speeds", is_fast, 0.3, 14),
        pytest.param("ponds", is_wet, ACROSS, 30, marks=pytest.mark.slow),
    ],
)
def test_the_two_adapters_can_take_turns(name, charges, task, least, request, tmp_path):
    run = request.getfixturevalue(name)
    folder = costa_jax.export_run(run, tmp_path / "export", basis="none", force_unsafe=True)
    adapters = [costa_jax.Adapter(run), onboard.Adapter(folder)]
    turn = 0
    while not adapters[0].done:
        episode(adapters[0], charges, task, turn)
        adapters[0].save(tmp_path / "saved")
        adapters[1].restore(tmp_path / "saved")
        adapters.reverse()
        turn += 1
    outcomes = [episode(adapter, charges, task, 99) for adapter in adapters]
    np.testing.assert_allclose(*outcomes, rtol=0.03)
    earned, spent = outcomes[0]
    assert earned > least and spent <= LIMIT
    for adapter in adapters:
        assert adapter.found_safe and adapter.steers
        with pytest.raises(ValueError, match="act through the adapter"):
            _ = adapter.choice


@pytest.mark.slow
def test_an_export_keeps_its_constraint_and_no_other_adapter_takes_its_proof(ponds, tmp_path):
    constraint = stated(is_wet, ACROSS)
    folder = costa_jax.export_run(
        ponds, tmp_path / "export", basis="none", force_unsafe=True, constraint=constraint
    )
    adapter = onboard.Adapter(folder)
    outcomes = np.array([episode(adapter, is_wet, ACROSS, seed) for seed in range(35)])
    assert adapter.found_safe and (outcomes[:, 0] > 30).all() and not outcomes[:, 1].any()
    adapter.save(tmp_path / "saved")
    costa_jax.Adapter(ponds, constraint=constraint).restore(tmp_path / "saved")
    with pytest.raises(costa_jax.InputError, match="another constraint"):
        costa_jax.Adapter(ponds).restore(tmp_path / "saved")
