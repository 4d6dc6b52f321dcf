"""The baselines and COSTA's variants really learn, inside the one `train_chunk`."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from costa_jax.adapt.agent import Agent, Choice
from costa_jax.config.schema import AdaptConfig
from costa_jax.runs.seeds import first_state
from costa_jax.train.context_losses import info_nce_loss
from tests.toys import ACTIONS, QUICK, START, fork, sampler_of, toy_trainer, train, transitions

CONTEXT = {"steps": 400, "hidden": [16], "learning_rate": 3e-3, "episode_contexts": 0}


@pytest.mark.parametrize(
    ("method", "learner"), [("focal", "in-sample"), ("corro", "in-sample"), ("pearl", "cpq")]
)
def test_a_baselines_context_tells_the_policy_where_the_fast_road_is_free(method, learner):
    logs = [fork(toll=0), fork(toll=3)]
    settings = QUICK | {"method": method, "learner": learner, "context": CONTEXT}
    settings |= {"context.transitions": 64, "context.kl_weight": 1e-3}
    settings |= {"cpq.conservative_weight": 0.1, "cpq.ood_term": False}
    trainer = toy_trainer(logs, cost_limit=1, settings=settings)
    agent = Agent.of(trainer, train(trainer, logs))
    free, tolled = np.median(agent.act(START, Choice(agent.offline_contexts, 0.0)), axis=(1, 2))
    assert tolled < 0 < free


@pytest.mark.parametrize("learner", ["in-sample", "cpq"])
@pytest.mark.parametrize(
    ("method", "stages"),
    [
        ("idaq", {"context", "policy"}),
        ("corro", {"context", "policy"}),
        ("pearl", {"policy"}),
        ("vanilla", {"policy"}),
    ],
)
def test_each_baseline_traces_with_either_learner_and_skips_unused_stages(method, stages, learner):
    logs = [fork(toll=0), fork(toll=3)]
    trainer = toy_trainer(logs, 1, {"method": method, "learner": learner})
    state = jax.eval_shape(trainer.stages.init)
    after, metrics = jax.eval_shape(trainer.train_chunk, state, sampler_of(logs).data)
    assert (after, set(metrics)) == (state, stages | {"cvae"} if learner == "cpq" else stages)
    assert "cost_model" not in state.models


@pytest.mark.parametrize("learner", ["in-sample", "cpq"])
@pytest.mark.slow
def test_the_critics_teach_the_encoder_and_the_actor_and_the_targets_do_not(learner):
    # With the critics cut off from the context, any gradient in it comes from another term.
    logs = [fork(toll=0), fork(toll=3)]
    settings = {"method": "pearl", "learner": learner, "context.kl_weight": 0}
    trainer = toy_trainer(logs, 1, settings | {"cpq.conservative_weight": 1})
    data = sampler_of(logs).data
    state = first_state(trainer, data, 0)

    def first_moment(state):
        after, _ = trainer.step(state, data, ["policy"])
        return optax.tree.norm(optax.tree.get(after.models["policy"].encoder.optimizer_state, "mu"))

    def blind(path, x):
        name = jax.tree_util.keystr(path)
        cut = "layer_0']['kernel" in name and "actor" not in name
        return x.at[:, 3 : 3 + trainer.stages["context"].config.size].set(0) if cut else x

    policy = state.models["policy"]
    model = policy.learner.model
    blinded = model._replace(params=jax.tree.map_with_path(blind, model.params))
    assert first_moment(state) > 0
    policy = policy._replace(learner=policy.learner._replace(model=blinded))
    assert first_moment(state.with_models(policy=policy)) == 0


@pytest.mark.slow
def test_the_encoder_that_the_critics_teach_comes_to_rest_with_the_learner():
    logs = [fork(toll=0), fork(toll=3)]
    trainer = toy_trainer(logs, 1, {"method": "pearl", "learner": "in-sample", "policy.steps": 2})
    data = sampler_of(logs).data
    state = first_state(trainer, data, 0)
    moves = []
    for _ in range(3):
        after, _ = trainer.step(state, data, ["policy"])
        change = optax.tree.sub(
            after.models["policy"].encoder.params, state.models["policy"].encoder.params
        )
        moves.append(optax.tree.norm(change))
        state = after
    assert moves[0] > moves[1] > moves[2] == 0


def test_info_nce_is_the_cross_entropy_of_picking_ones_own_task():
    codes, losses = np.random.default_rng(0).normal(size=(3, 2, 4, 5)), []
    for task, context, index in np.ndindex(3, 2, 4):
        others = codes[:, context - 1]
        candidates = [others[task, index], *np.delete(others, task, 0).reshape(-1, 5)]
        scores = np.exp(candidates @ codes[task, context, index] / 2)
        losses.append(-np.log(scores[0] / scores.sum()))
    assert_allclose(info_nce_loss(codes, temperature=2), np.mean(losses), rtol=1e-5)


@pytest.mark.slow
def test_with_the_budget_in_the_state_a_policy_spends_once_where_the_limit_allows_once():
    # Two steps that look alike. A positive action pays 1 and costs 1, and the limit is 1.
    actions = np.random.default_rng(0).permutation(ACTIONS)
    last = np.arange(len(actions)) % 2 == 1
    logs = [transitions(0 * actions, actions, actions > 0, actions > 0, terminated=last)] * 2
    settings = QUICK | {"method": "vanilla", "policy.budget_in_state": True}
    trainer = toy_trainer(logs, 1, settings | {"in_sample.cost_weight": 0})
    state = train(trainer, logs)

    def action(spent, cost_limit=None):
        agent = Agent.of(trainer, state, AdaptConfig(cost_limit=cost_limit))
        return agent.act(logs[0].obs[0], Choice(agent.offline_contexts[0, 0], 0.0), spent)

    assert action(spent=1) < -0.3 < 0.2 < action(spent=0)
    assert action(spent=1, cost_limit=2) == action(spent=0)
