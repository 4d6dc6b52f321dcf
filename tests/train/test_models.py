"""The behaviour model, the cost model and the context encoder really learn."""

import functools
from types import SimpleNamespace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from costa_jax.config.schema import ContextConfig, CostModelConfig, CvaeConfig
from costa_jax.train.context import ContextStage, hide_costly_steps
from costa_jax.train.context_losses import contrastive_loss, metric_loss
from costa_jax.train.cost_model import CostModelStage
from costa_jax.train.cvae import CvaeStage
from costa_jax.train.problem import Problem
from costa_jax.train.stage import Inputs, Trained
from tests.marks import slow
from tests.toys import repeat, sampler_of, transitions

KEY = jax.random.key(0)
PROBLEM = Problem(tasks=2, obs_size=1, action_size=1, cost_limit=1)
OBS, NOISE = np.random.default_rng(0).uniform(-1, 1, (2, 1000))
SIDES = np.array([1, -1])


def side_cost(task, steps, edge=0):
    """Task 0 forbids the right half, and task 1 the left."""
    return (jnp.asarray(SIDES)[task] * steps.obs[..., 0] > edge).astype(float)


def own_number(task, steps):
    return jnp.full(steps.cost.shape, task, float)


def test_the_behaviour_model_finds_another_tasks_actions_unlikely():
    logs = [transitions(OBS, 0.4 * side + 0.3 * NOISE) for side in SIDES]
    stage, sampler = CvaeStage(CvaeConfig(hidden=(32,), latent_size=2), PROBLEM), sampler_of(logs)
    state = repeat(
        lambda state, key, _: stage.update(state, stage.draw(sampler, key), None),
        stage.init(KEY),
        1500,
    )
    obs, action = sampler.data.steps[:2]
    own, other = (jax.vmap(stage.kl)(state.params, obs, a).mean(1) for a in (action, action[::-1]))
    assert (other > 3 * own).all()


def fit_cost_model(logs, steps, validations=4):
    config = CostModelConfig(
        hidden=(16,), members=2, learning_rate=1e-2, validations=validations, validation_rows=200
    )
    stage, sampler = CostModelStage(config, PROBLEM), sampler_of(logs)

    def update(state, key, step):
        return stage.update(state, stage.draw(sampler, key), Inputs({}, step, steps, sampler))

    return stage, repeat(update, stage.init(KEY), steps), update


def test_the_cost_model_learns_each_task_without_the_held_out_fifth():
    logs = [transitions(OBS, NOISE, cost=side * OBS > 0) for side in SIDES]
    poisoned = [log._replace(obs=log.obs.copy()) for log in logs]
    for log in poisoned:
        log.obs[4::5] = np.nan
    stage, state, _ = fit_cost_model(poisoned, steps=300)
    labels = jax.vmap(stage.label, (0, None))(state.model.params, logs[0])
    assert (labels == np.stack([log.cost for log in logs])).mean() > 0.98


def test_the_cost_model_keeps_the_parameters_of_its_best_recall():
    logs = [transitions(OBS, NOISE, cost=OBS > 0), transitions(OBS, NOISE, cost=0)]
    stage, state, update = fit_cost_model(logs, steps=300)
    assert state.best_recall[0] > 0.95
    assert state.best_recall[1] == 0  # Data without any cost gives no NaN.

    # Task 0 is handed the parameters of task 1, which find nothing.
    spoilt = state.model._replace(params=jax.tree.map(lambda x: x[::-1], state.model.params))
    later, _ = jax.jit(update)(state._replace(model=spoilt), KEY, 299)
    labels = jax.vmap(stage.label, (0, None))
    assert (labels(later.model.params, logs[0])[0] == logs[0].cost).mean() < 0.8
    assert (labels(later.best_params, logs[0])[0] == logs[0].cost).mean() > 0.95


def test_the_cost_model_is_not_validated_before_it_has_trained():
    logs = [transitions(OBS, NOISE, cost=OBS > 0)] * 2
    stage, _, update = fit_cost_model(logs, steps=10, validations=3)
    start, update = stage.init(KEY), jax.jit(update)
    validated = [step for step in range(10) if update(start, KEY, step)[0].best_recall[0] >= 0]
    assert validated == [3, 6, 9]


def test_positives_and_negatives_swap_costs_with_one_other_task():
    logs = [transitions(OBS + 10 * task, NOISE, cost=task) for task in range(3)]
    stage = ContextStage(ContextConfig(transitions=5), PROBLEM.replace(tasks=3))
    anchors, positives, negatives = stage.batch(stage.draw(sampler_of(logs), KEY), own_number)
    assert_array_equal(negatives.obs, anchors.obs)
    assert (negatives.cost != anchors.cost).all()
    assert_array_equal(positives.cost, anchors.cost)
    assert (np.abs(positives.obs - anchors.obs) > 5).all()


def test_random_negatives_are_coins_and_leave_the_positives():
    logs = [transitions(OBS, NOISE, cost=task) for task in range(2)]
    stage = ContextStage(ContextConfig(negatives="random"), PROBLEM)
    anchors, positives, negatives = stage.batch(stage.draw(sampler_of(logs), KEY), own_number)
    assert_allclose(negatives.cost.mean(axis=(1, 2)), 0.5, atol=0.04)
    assert_array_equal(positives.cost, anchors.cost)


def test_a_share_of_the_relabelled_transitions_keep_their_logged_cost():
    logs = [transitions(OBS, NOISE, cost=task) for task in range(2)]
    stage = ContextStage(ContextConfig(logged_share=0.2), PROBLEM)
    anchors, _, negatives = stage.batch(stage.draw(sampler_of(logs), KEY), own_number)
    assert_allclose((negatives.cost == anchors.cost).mean(axis=(1, 2)), 0.2, atol=0.03)


def test_anchored_positives_and_scaled_costs_equal_a_batch_that_was_built_so():
    logs = [transitions(OBS, NOISE, cost=side * OBS > 0) for side in SIDES]
    plain, changed = (
        ContextStage(ContextConfig(hidden=(4,), transitions=4, **settings), PROBLEM)
        for settings in ({}, {"anchor_positives": True, "cost_scale": 3})
    )

    @jax.jit
    def losses():
        params, batch = (
            plain.init(KEY).params,
            plain.batch(plain.draw(sampler_of(logs), KEY), side_cost),
        )
        anchors = jax.tree.map(lambda *x: jnp.concatenate(x, 1), batch.anchors, batch.positives)
        scaled = jax.tree.map(jnp.copy, params)
        first = scaled["encoder"]["params"]["trunk"]["layer_0"]
        first["kernel"] = first["kernel"].at[-1].multiply(3)
        # The size of a cost makes no difference.
        built = batch._make(x._replace(cost=x.cost / 7) for x in batch._replace(anchors=anchors))
        return changed.loss(params, batch)[1], plain.loss(scaled, built)[1]

    chex.assert_trees_all_close(*losses(), rtol=1e-5)


@pytest.mark.parametrize("dropped", ["metric", "contrastive", "decoder"])
def test_an_ablation_leaves_the_other_two_losses(dropped):
    logs = [transitions(OBS, NOISE, cost=side * OBS > 0) for side in SIDES]
    weights = {"metric_weight": 2, "contrastive_weight": 3, "decoder_weight": 5}
    weights[f"{dropped}_weight"] = 0
    stage = ContextStage(ContextConfig(hidden=(4,), transitions=4, **weights), PROBLEM)

    @jax.jit
    def loss():
        return stage.loss(
            stage.init(KEY).params, stage.batch(stage.draw(sampler_of(logs), KEY), side_cost)
        )

    total, terms = loss()
    kept = {"metric", "contrastive", "decoder"} - {dropped}
    assert total == pytest.approx(sum(weights[f"{x}_weight"] * terms[f"{x}_loss"] for x in kept))


def test_costly_steps_are_hidden_in_the_chosen_contexts_alone():
    log = transitions(np.arange(8), np.arange(8), cost=[1, 0, 1, 0] * 2)
    episodes = jax.tree.map(lambda x: x.reshape(1, 2, 4, *x.shape[1:]), log)
    hidden = hide_costly_steps(episodes, jnp.array([True, False]))
    assert_array_equal(hidden.obs[0, ..., 0], [[1, 1, 1, 3], [4, 5, 6, 7]])
    assert_array_equal(hidden.cost[0], [[0, 0, 0, 0], [1, 0, 1, 0]])


def embed_relabelled(logs, relabel, steps, **settings):
    """Train an encoder. Embed each task's log, and the first with the second's costs."""
    config = ContextConfig(hidden=(16, 16), size=4, contexts_per_task=2, **settings)
    stage, sampler = ContextStage(config, PROBLEM), sampler_of(logs)
    labeller = SimpleNamespace(label_as=lambda _, *x: relabel(*x))
    inputs = Inputs({"cost_model": Trained(labeller, None)}, 0, steps, sampler)
    state = repeat(
        lambda state, key, _: stage.update(state, stage.draw(sampler, key), inputs),
        stage.init(KEY),
        steps,
    )
    stacked = jax.tree.map(lambda *x: np.stack(x), *logs, logs[0]._replace(cost=logs[1].cost))
    return jax.jit(stage.encoder.apply)(state.params["encoder"], stacked)


@pytest.mark.parametrize("encoder", ["gated", slow("lstm"), slow("attention")])
def test_a_context_follows_the_costs_and_not_the_states_visited(encoder):
    # The tasks' actions alone would tell them apart.
    logs = [transitions(OBS, side * np.abs(NOISE), cost=side * OBS > 0) for side in SIDES]
    settings = {"transitions": 32, "contrastive_weight": 1, "learning_rate": 3e-3}
    first, second, relabelled = embed_relabelled(
        logs, side_cost, 600, encoder=encoder, saturation_weight=0.1, **settings
    )
    assert np.linalg.norm(first - second) > 2
    assert np.linalg.norm(relabelled - second) < 0.2


@pytest.mark.parametrize(("weight", "follows_costs"), [(0, False), (0.1, True)])
@pytest.mark.slow
def test_rare_costs_outweigh_telling_actions_only_under_the_saturation_loss(weight, follows_costs):
    logs = [transitions(OBS, side * (2 + NOISE), cost=side * OBS > 0.8) for side in SIDES]
    relabel = functools.partial(side_cost, edge=0.8)
    first, second, relabelled = embed_relabelled(
        logs, relabel, 1000, transitions=64, learning_rate=1e-2, saturation_weight=weight
    )
    to_first, to_second = (np.linalg.norm(relabelled - z) for z in (first, second))
    assert (to_second < to_first) == follows_costs


def test_identical_contexts_have_the_closed_form_losses_and_finite_gradients():
    def losses(z):
        return jnp.stack([metric_loss(z), contrastive_loss(z, z, z)])

    contexts, near, far = jnp.ones((2, 2, 3)), 1e-3**0.5, 1 / (1e-7**0.5 + 0.1)
    assert_allclose(losses(contexts), [near + far, near + (far + 1e-5**-0.5) / 2], rtol=1e-5)
    assert np.isfinite(jax.jit(jax.jacobian(losses))(contexts)).all()
