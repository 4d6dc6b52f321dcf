"""Twelve tasks that only their rewards tell apart."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest

import costa_jax
from costa_jax.adapt.agent import Agent
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.payoffs import Payoffs, rewards_differ
from costa_jax.runs.restored import Run
from costa_jax.train.problem import Problem
from costa_jax.train.trainer import Trainer
from tests.adapt.test_infer_rule import SETTINGS, Field, adapt
from tests.toys import train
from tests.worlds import ERRAND_LOGS, HEADINGS, HORIZON, LIMIT, POND_LOGS, SPEED_LOGS, is_fast

SIZES = {"context.steps": 400, "context.hidden": [32, 16], "policy.batch_size": 32}


class Errands(Field):
    def step(self, state, action, heading, active):
        after, outcome = super().step(state, action, 0.95, active)
        return after, outcome._replace(reward=active * jnp.sum(after[:, 2:] * heading, axis=-1))


ERRANDS = Errands(is_fast)


@pytest.fixture(scope="module")
def run():
    config = costa_jax.make_config("cheetah-walk-safe", "smoke", SETTINGS | SIZES)
    problem = Problem(len(HEADINGS), 4, 2, LIMIT, payoffs=Payoffs.of(ERRAND_LOGS, Limit(LIMIT, {})))
    trainer = Trainer.of(config, problem, len(ERRAND_LOGS[0].obs))
    return Run(Path(), config, trainer, train(trainer, ERRAND_LOGS), [])


def test_tasks_that_only_go_different_ways_are_not_taken_to_pay_differently():
    assert rewards_differ(ERRAND_LOGS)
    assert not rewards_differ(POND_LOGS) and not rewards_differ(SPEED_LOGS)
    for shared in (lambda x: x.next_obs[:, 2], lambda x: np.sin(x.next_obs[:, 0]) * x.obs[:, 3]):
        assert not rewards_differ([log._replace(reward=shared(log)) for log in ERRAND_LOGS])


@pytest.mark.slow
def test_one_episodes_rewards_find_the_context(run):
    done, returns, _ = adapt(ERRANDS, run, HEADINGS)
    assert done.confirmed.all() and not done.stopped_short.any()
    contexts = [np.unique(x[ran, 0]) for x, ran in zip(done.tried, done.ran, strict=True)]
    assert max(map(len, contexts)) < len(HEADINGS) / 2 and done.ran.sum(1).mean() < len(HEADINGS)
    # The logs' best return 0.8 a step, and the next task's context 87% of that.
    assert (done.scores.returns[:, 1] > 0.6 * HORIZON).all() and (returns > 0.7 * HORIZON).all()

    models = run.state.models | {"reward_model": None}
    blind = dataclasses.replace(run, state=run.state._replace(models=models))
    assert adapt(ERRANDS, blind, HEADINGS)[1].min() < 0.5 * HORIZON


def repaid(heading):
    """The first task's steps, as another task would have paid them."""
    steps = jax.tree.map(lambda x: x[::7], ERRAND_LOGS[0])
    return steps._replace(reward=steps.next_obs[:, 2:] @ heading)


@pytest.mark.slow
def test_the_context_follows_the_rewards_and_not_the_states(run):
    agent = Agent.of(run.trainer, run.state)
    contexts = np.array([agent.embed(repaid(heading)) for heading in HEADINGS])
    stored = agent.offline_contexts.mean(axis=1)
    nearest = np.linalg.norm(contexts[:, None] - stored, axis=-1).argmin(axis=-1)
    assert np.mean(np.sum(HEADINGS[nearest] * HEADINGS, axis=-1) > 0.8) >= 0.75


@pytest.mark.slow
def test_the_exported_encoder_keeps_its_inputs_and_another_takes_rewards(run, tmp_path):
    folder = costa_jax.export_run(run, tmp_path, basis="none", force_unsafe=True)
    agent = Agent.of(run.trainer, run.state)
    steps = repaid(HEADINGS[5])
    for name, shown in {"encoder": steps._replace(reward=None), "reward_encoder": steps}.items():
        names = ("obs", "action", "cost", "next_obs", "reward")
        inputs = {x: getattr(shown, x) for x in names if getattr(shown, x) is not None}
        (context,) = onnxruntime.InferenceSession(folder / f"{name}.onnx").run(None, inputs)
        np.testing.assert_allclose(context, agent.embed(shown), atol=1e-4)
