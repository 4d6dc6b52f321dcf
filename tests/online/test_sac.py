"""SAC in one state that leads back to itself, where its fixed point is known."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import logsumexp, softmax

from costa_jax.datasets.transition import Transition
from costa_jax.nets.categorical import Categorical
from costa_jax.nets.gaussian import Gaussian
from costa_jax.online import sac
from costa_jax.optimize import Trainable

KEY = jax.random.PRNGKey(0)
ROWS = 48
TABLES = sac.Nets(
    policy=lambda logits, obs: Categorical.of(jnp.broadcast_to(logits, (ROWS, 3))),
    critics=lambda q, obs, action: q[:, None] if action is None else q[:, action],
)
PARABOLAS = sac.Nets(
    policy=lambda params, obs: Gaussian(*params),
    critics=lambda q, obs, action: q @ (action[:, 0] ** jnp.arange(3)[:, None]),
)


def steps(action, reward):
    return Transition(None, action, reward, None, None, jnp.zeros(ROWS, bool), None)


def learn(nets, actor, batch, target_entropy):
    adam = optax.adam(optax.linear_schedule(0.05, 0, 3000))
    optimizers = dict.fromkeys(sac.PARTS, adam)

    def update_at(index, models):
        key = jax.random.fold_in(KEY, index)

        def loss(params):
            return sac.loss(params, models.targets, nets, batch, 0.5, target_entropy, key)

        return sac.update(models, jax.grad(loss, has_aux=True), optimizers, 0.1)

    @jax.jit
    def run():
        q = jnp.array([[0.0, 0.0, 0.0], [1.0, -1.0, 1.0]])
        parts = [Trainable.create(x, adam) for x in (actor, q, jnp.log(jnp.float32(0.5)))]
        return sac.repeat(update_at, sac.Models(*parts[:2], q, parts[2]), 3000)[0]

    return jax.device_get(run())


def test_discrete_sac_reaches_the_soft_optimum():
    rewards = np.array([0.0, 1.0, 0.5])
    action = np.arange(ROWS) % 3
    models = learn(TABLES, jnp.zeros(3), steps(action, rewards[action]), None)
    value = 0.5 * logsumexp(rewards / 0.5) / (1 - 0.5)
    np.testing.assert_allclose(models.critics.params, [rewards + 0.5 * value] * 2, atol=0.01)
    np.testing.assert_allclose(softmax(models.actor.params), softmax(rewards / 0.5), atol=0.01)


def test_continuous_sac_finds_the_best_action_at_the_target_entropy():
    action = np.linspace(-1, 1, ROWS)
    batch = steps(action[:, None], 1 - 4 * (action - 0.3) ** 2)
    models = learn(PARABOLAS, jnp.zeros((2, 1)), batch, target_entropy=-1.0)
    mean, log_std = models.actor.params
    taken = np.tanh(np.random.default_rng(0).normal(mean, np.exp(log_std), 10_000))
    # So narrow a policy is nearly Gaussian, and the best for a temperature of 8 variances.
    variance = np.exp(-2) / (2 * np.pi * np.e)
    alpha = 8 * variance
    assert taken.mean() == pytest.approx(0.3, abs=0.02)
    assert taken.var() == pytest.approx(variance, rel=0.1)
    assert np.exp(models.log_alpha.params) == pytest.approx(alpha, rel=0.1)
    value = (1 - 4 * variance - alpha) / (1 - 0.5)
    expected = [0.64 + 0.5 * value, 2.4, -4]
    np.testing.assert_allclose(models.critics.params, [expected] * 2, atol=0.05)


@pytest.mark.parametrize(
    ("order", "seen"), [((sac.PARTS,), 1), ((("critics",), ("actor", "log_alpha")), 3)]
)
def test_a_group_sees_the_steps_of_the_groups_before_it(order, seen):
    def gradient(params):
        grads = {"critics": -2.0, "actor": params["critics"], "log_alpha": 0.0}
        return grads, {"actor": {"seen": params["critics"]}}

    sgd = optax.sgd(1.0)
    one = Trainable.create(1.0, sgd)
    models = sac.Models(one, one, 1.0, one)
    after, metrics = sac.update(models, gradient, dict.fromkeys(sac.PARTS, sgd), 0.25, order)
    assert (after.actor.params, metrics["seen"], after.targets) == (1 - seen, seen, 1.5)
