"""PPO on a bandit, whose policy and value are plain parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.stats import norm

from costa_jax.nets.categorical import Categorical
from costa_jax.nets.gaussian import Gaussian
from costa_jax.online.ppo import Ppo, Samples, Terms
from costa_jax.optimize import Trainable

KEY = jax.random.PRNGKey(0)


def gaussian(params):
    return Gaussian(jnp.broadcast_to(params[0], (64, 1)), params[1:2])


def categorical(params):
    return Categorical.of(jnp.broadcast_to(params[:3], (64, 3)))


def evaluator(policy):
    def evaluate(params, batch):
        now = policy(params)
        return Terms(
            now.log_prob(batch.action), now.entropy(), (params[3] - batch.value_target) ** 2
        )

    return evaluate


@pytest.mark.parametrize("standardize", [False, True])
def test_the_loss_is_the_formula_on_the_valid_rows(standardize):
    action, log_prob, advantage, target = np.random.default_rng(0).normal(size=(4, 64))
    valid = np.arange(64) < 50
    log_prob[~valid] = -1e4
    batch = Samples(None, action[:, None], log_prob, advantage, target)
    ppo = Ppo(evaluator(gaussian), optax.sgd(1.0), 1, 1, 0.3, 0.1, 0.5, standardize)
    model = Trainable.create(jnp.array([0.2, 0.0, 0.0, 1.0]), ppo.optimizer)
    after, metrics = jax.jit(ppo.step)(model, batch, valid)

    ratios = norm(0.2).pdf(action[:50]) / np.exp(log_prob[:50])
    gains = advantage[:50]
    if standardize:
        gains = (gains - gains.mean()) / gains.std()
    clipped = np.where(gains > 0, ratios > 1.3, ratios < 0.7)
    assert 0 < clipped.sum() < 50
    surrogate = np.where(clipped, ratios.clip(0.7, 1.3), ratios) * gains
    assert metrics["policy_loss"] == pytest.approx(-surrogate.mean(), rel=1e-4)
    assert metrics["entropy"] == pytest.approx(norm.entropy(), rel=1e-4)

    pull = ~clipped * ratios * gains
    noise = action[:50] - 0.2
    expected = [np.mean(pull * noise), np.mean(pull * (noise**2 - 1)) + 0.1, 0]
    expected.append(target[:50].mean() - 1)
    np.testing.assert_allclose(after.params - model.params, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("policy", "reward", "best"),
    [
        (gaussian, lambda action: 2 - jnp.abs(action[:, 0] - 1.5), 1.5),
        (categorical, lambda action: jnp.array([0.0, 2.0, 1.0])[action], 1),
    ],
    ids=["continuous", "discrete"],
)
def test_it_finds_the_best_action_and_its_value(policy, reward, best):
    ppo = Ppo(evaluator(policy), optax.adam(0.02), epochs=4, minibatches=1)

    def iterate(model, key):
        act_key, shuffle_key = jax.random.split(key)
        before = policy(model.params)
        action = before.choose(act_key)
        paid = reward(action)
        samples = Samples(None, action, before.log_prob(action), paid - model.params[3], paid)
        return ppo.update(model, samples, jnp.ones(64, bool), shuffle_key)

    @jax.jit
    def learn(key):
        first = Trainable.create(jnp.zeros(4), ppo.optimizer)
        model, _ = jax.lax.scan(iterate, first, jax.random.split(key, 150))
        return policy(model.params).choose(None)[0], model.params[3]

    action, value = learn(KEY)
    assert action == pytest.approx(best, abs=0.1)
    assert value == pytest.approx(2, abs=0.15)
