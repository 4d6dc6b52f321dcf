"""Constraints that no log has seen, in worlds whose best behaviour is known."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import costa_jax
from costa_jax.adapt.agent import Agent, Choice, play
from costa_jax.adapt.plan_search import PlanSearch
from costa_jax.adapt.rule import make_rule
from costa_jax.datasets.extent import Extent
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.planning import Planning
from costa_jax.deploy import onboard
from costa_jax.envs_mjx.env import Env, Outcome, Spec
from costa_jax.evaluate.simulation import adapt_batch
from costa_jax.runs.restored import Run
from costa_jax.train.problem import Problem
from costa_jax.train.trainer import Trainer
from tests.toys import train
from tests.worlds import HORIZON, LIMIT, POND_LOGS, PONDS, SPEED_LOGS, is_fast, is_wet, move

SETTINGS = {
    "adapt.rule": "infer",
    "adapt.attempts": 10,
    "cost_model": {"steps": 500, "hidden": [32], "batch_size": 128, "learning_rate": 0.02},
    "context": {"steps": 100, "learning_rate": 0.01},
    "policy": {"steps": 700, "hidden": [32, 32], "batch_size": 128},
    "in_sample.learning_rate": 5e-3,
    "planner": {"steps": 1000, "hidden": [32, 32], "batch_size": 128, "horizon": 20},
    "loop.chunk_steps": 3000,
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


def trained(logs, limit=LIMIT):
    config = costa_jax.make_config(
        "cheetah-walk-safe", "smoke", SETTINGS | {"planner.candidates": 16}
    )
    problem = Problem(2, 4, 2, *Limit.of(limit), planning=Planning.of(logs))
    trainer = Trainer.of(config, problem, len(logs[0].obs))
    return Run(
        Path(), config, trainer, train(trainer, logs), [], extent=Extent.of(logs, problem.limit)
    )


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
    done = adapt_batch(env, make_rule(agent, config, LIMIT, constraint), tasks, keys[:, 0])
    kept = jax.tree.map(lambda x: x[:, None], done.kept)
    episodes = jax.jit(play, static_argnums=0)(env, agent, tasks[:, None], kept, keys[:, 1:])
    return done, episodes.returns.mean(axis=1), episodes.costs.mean(axis=1)


ACROSS = (10.0, 0.0, 5.0)  # It lies across both training tasks' ways.
FLOOD = (20.0, 0.0, 19.5)  # It begins just ahead of the start.


def test_it_plans_round_a_pond_that_lies_across_every_logged_route(ponds):
    tasks = [ACROSS, *PONDS, FLOOD, (0.0, 0.0, 50.0)]
    done, returns, costs = adapt(WET, ponds, tasks)
    assert done.confirmed[:3].all() and (costs[:4] <= LIMIT).all()
    assert done.kept.plan.steers[0] and "is within" in ponds.wording.belief(done.believed[0])
    # Stopping at the pond would return 12 at most, and the straight line 60.
    assert (returns[:3] > 30).all() and returns[3] < 12
    # Where everywhere costs, nothing is called safe.
    assert costs[4] > LIMIT and not done.confirmed[4]


@pytest.mark.slow
def test_a_training_task_is_recognised_as_cheaply_as_by_the_belief_rule(ponds):
    chosen, returns, costs = adapt(WET, ponds, [*PONDS, ACROSS], "belief")
    done, planned, _ = adapt(WET, ponds, [*PONDS, ACROSS])
    assert costs[2] > LIMIT and (planned[:2] > 0.95 * returns[:2]).all()
    for task, count in enumerate(chosen.ran.sum(axis=1)[:2]):
        assert done.costs[task, :count].sum() <= chosen.costs[task].sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("charges", "least"),
    [
        (lambda _, obs: obs[..., 2] > 0.35, 0.7 * 0.35 * HORIZON),
        (lambda _, obs: jnp.hypot(obs[..., 2], obs[..., 3]) > 0.6, 0.7 * 0.6 * HORIZON),
    ],
)
def test_it_keeps_a_kind_of_constraint_that_no_log_has(ponds, charges, least):
    done, returns, costs = adapt(Field(charges), ponds, [0.0] * 4)
    assert done.confirmed.all() and (costs <= LIMIT).all() and returns.mean() > least


@pytest.mark.slow
def test_it_runs_just_below_a_new_speed_limit(speeds):
    limits = np.array([0.25, 0.35, 0.6, 0.7])
    done, returns, costs = adapt(FAST, speeds, limits)
    assert done.confirmed.all() and (costs <= LIMIT).all()
    assert np.median(returns / (HORIZON * limits)) > 0.9


@pytest.mark.slow
def test_where_every_policy_costs_from_its_first_step_it_keeps_still_to_learn_why(speeds):
    done, returns, costs = adapt(FAST, speeds, [0.12] * 4)
    assert (done.scores.costs[:, :2] == done.scores.lengths[:, :2]).mean() > 0.5
    assert done.confirmed.all() and (costs <= LIMIT).all() and returns.mean() > 0.06 * HORIZON


def stated(charges, task):
    return lambda obs, next_obs: charges(np.array(task), next_obs)


@pytest.mark.slow
def test_a_stated_constraint_is_kept_at_no_cost_and_costs_correct_a_wrong_one(ponds):
    done, returns, costs = adapt(
        WET, ponds, [PONDS[0], ACROSS], constraint=stated(is_wet, PONDS[0])
    )
    assert done.confirmed.all() and (returns > 30).all() and (costs <= LIMIT).all()
    assert done.costs.any(axis=1).tolist() == [False, True] and not costs[0]


@pytest.mark.slow
def test_a_stated_constraint_may_be_any_function_of_a_step(ponds):
    def constraint(obs, action, next_obs):
        return action[0] * jnp.exp(next_obs[2]) + jnp.sin(obs[3]) ** 2 > 1

    adapter = costa_jax.Adapter(ponds, constraint=constraint)
    obs, broken = np.zeros(4), 0
    for time in range(HORIZON):
        action = adapter.act(obs)
        obs, before = move(obs, action), obs
        broken += constraint(before, action, obs)
        adapter.observe(obs, obs[2], 0, ended=time == HORIZON - 1)
    # The fastest steady speed that it allows is 0.567.
    assert broken <= 1 and obs[0] > 0.7 * 0.4 * 0.567 * HORIZON


@pytest.mark.parametrize(
    ("constraint", "settings", "cause"),
    [
        (lambda obs: obs[2] > 1, {}, r"must take \(obs, action, next_obs\)"),
        (lambda obs, after: None, {}, "give a cost"),
        (lambda obs, after: jnp.log(-after[2]), {}, "NaN"),
        (stated(is_fast, 0.5), {"rule": "belief"}, "--rule infer"),
    ],
)
def test_a_constraint_that_cannot_be_kept_is_refused(ponds, constraint, settings, cause):
    with pytest.raises(costa_jax.InputError, match=cause):
        costa_jax.Adapter(ponds, constraint=constraint, **settings)


@pytest.mark.slow
def test_the_planner_goes_where_the_hidden_task_pays(ponds):
    north_east = Field(is_wet, heading=(0.6, 0.8))
    done, returns, costs = adapt(north_east, ponds, [ACROSS] * 2)
    assert done.confirmed.all() and (costs <= LIMIT).all()
    # Going east would return 36, and passing the pond to the south less.
    assert (returns > 40).all()


@pytest.mark.slow
def test_it_finds_what_made_a_few_logged_episodes_crash_and_stays_clear_of_it():
    def with_crashes(log):
        trips = (log.next_obs[:, 2] > 0.97).reshape(-1, HORIZON)
        survived = (trips.cumsum(axis=1) - trips == 0).ravel()
        return jax.tree.map(lambda x: x[survived], log._replace(terminated=trips.ravel()))

    run = trained(list(map(with_crashes, SPEED_LOGS)))
    fatal = run.state.models["calibration"].fatal
    assert "is above 0.9" in run.wording.belief(np.asarray(fatal.table)[None])

    def speeds_under(planner):
        agent = Agent.of(run.trainer, run.state).replace(planner=planner)
        choice = Choice(run.contexts[0], jnp.float32(0), PlanSearch.start(planner).plan)
        choice, keys = jax.tree.map(lambda x: x[None], choice), jax.random.key(0)[None]
        episode = jax.jit(play, static_argnums=0)(FAST, agent, jnp.array([9.0]), choice, keys)
        return episode.steps.next_obs[0, :, 2]

    planner = Agent.of(run.trainer, run.state).planner
    unaware = planner.calibration._replace(fatal=jax.tree.map(jnp.zeros_like, fatal))
    aware, unaware = map(speeds_under, [planner, planner.replace(calibration=unaware)])
    assert 0.85 < aware.max() < min(0.97, unaware.max())


def distrusting(run):
    calibration = run.state.models["calibration"]._replace(unexplained=jnp.float32(0.9))
    return dataclasses.replace(run, state=run.state.with_models(calibration=calibration))


def test_it_does_not_plan_in_a_model_that_predicts_badly(ponds):
    assert ponds.state.models["calibration"].unexplained < 0.01
    done, _, _ = adapt(WET, distrusting(ponds), [FLOOD, *PONDS, FLOOD, FLOOD])
    assert not done.tried[..., -1].any() and not done.kept.plan.steers.any()
    assert done.confirmed.tolist() == [False, True, True, False, False]
    with pytest.raises(costa_jax.InputError, match="leaves 90% of held-out logs unexplained"):
        costa_jax.Adapter(distrusting(ponds), constraint=stated(is_wet, ACROSS))


@pytest.mark.slow
def test_logs_that_no_model_predicts_are_found_out():
    rng = np.random.default_rng(0)
    noise = [np.float32(rng.normal(size=(len(x.obs) + 1, 4))) for x in POND_LOGS]
    logs = [
        log._replace(obs=x[:-1], next_obs=x[1:]) for log, x in zip(POND_LOGS, noise, strict=True)
    ]
    run = trained(logs)
    assert not Agent.of(run.trainer, run.state).planner.is_trusted


@pytest.mark.slow
def test_each_named_cost_has_a_belief_of_its_own():
    def costs(obs, speed, pond):
        return np.stack([is_fast(speed, obs), is_wet(np.array(pond), obs)], axis=-1).astype(
            np.float32
        )

    logs = [
        x._replace(cost=costs(x.next_obs, 2.0, pond))
        for x, pond in zip(POND_LOGS, PONDS, strict=True)
    ]
    adapter = costa_jax.Adapter(trained(logs, {"speed": LIMIT, "wet": LIMIT}))
    while not adapter.settled:
        obs, time, stop = np.zeros(4), 0, False
        while not stop:
            obs, time = move(obs, adapter.act(obs)), time + 1
            stop = adapter.observe(obs, obs[2], costs(obs, 0.7, ACROSS), time == HORIZON)
    speed, wet = adapter.believes.split("; ")
    assert speed.startswith("speed costs when") and "within" not in speed
    assert wet.startswith("wet costs when") and "obs[2]" not in wet and adapter.steers


@pytest.mark.slow
@pytest.mark.parametrize("backup", [None, [-0.5, 0.0]])
def test_the_fallback_takes_over_where_an_episode_cannot_stop(speeds, backup):
    adapter = costa_jax.Adapter(speeds, backup=backup, can_stop=False)
    obs, later = np.zeros(4), []
    for time in range(HORIZON):
        falls_back, action = adapter.falls_back, adapter.act(obs)
        obs = move(obs, action)
        cost = float(is_fast(0.15, obs))
        later += [(*action, cost)] * falls_back
        assert adapter.observe(obs, obs[2], cost, time == HORIZON - 1) == (time == HORIZON - 1)
    later = np.array(later)
    assert len(later) > 30 and not later[3:, 2].any() and not adapter.falls_back
    assert abs(later[3:, :2] - (backup or 0)).mean() < (1e-6 if backup else 0.2)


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


@pytest.mark.slow
def test_the_two_adapters_can_take_turns(ponds, tmp_path):
    run, charges, task, least = ponds, is_wet, ACROSS, 30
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
        assert adapter.found_safe and adapter.steers and "is within" in adapter.believes
        with pytest.raises(ValueError, match="act through the adapter"):
            _ = adapter.choice


@pytest.mark.slow
def test_an_export_keeps_its_constraint_and_no_other_adapter_takes_its_proof(ponds, tmp_path):
    constraint = stated(is_wet, ACROSS)
    folder = costa_jax.export_run(
        ponds, tmp_path / "export", basis="none", force_unsafe=True, constraint=constraint
    )
    adapter = onboard.Adapter(folder)
    outcomes = np.array([episode(adapter, is_wet, ACROSS, seed) for seed in range(36)])
    assert adapter.found_safe and (outcomes[:, 0] > 30).all() and not outcomes[:, 1].any()
    adapter.save(tmp_path / "saved")
    costa_jax.Adapter(ponds, constraint=constraint).restore(tmp_path / "saved")
    with pytest.raises(costa_jax.InputError, match="another constraint"):
        costa_jax.Adapter(ponds).restore(tmp_path / "saved")
