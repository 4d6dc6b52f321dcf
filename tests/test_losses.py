"""The public losses that no learner's test already holds to a reference."""

import jax
import numpy as np
import pytest

from costa_jax import losses


def test_the_bellman_error_ignores_what_follows_an_end_and_leaves_its_target_alone():
    value, reward, following = np.array([[1.0, 4], [2, 2], [10, 10]])

    def loss(following):
        return losses.bellman_loss(value, reward, following, np.array([False, True]), 0.5)

    error, slope = jax.value_and_grad(loss)(following)
    assert error == pytest.approx((6**2 + 2**2) / 2)
    assert not slope.any()


def test_awr_weighs_errors_by_the_exponential_of_the_advantage():
    action = np.array([[1.0, 1], [3, 0]])
    loss = losses.awr_loss(action, np.zeros(2), advantage=np.array([5.0, -5]), max_weight=100)
    assert loss == pytest.approx(np.average([2, 9], weights=np.exp([1, -1])), rel=1e-5)


def test_the_ood_loss_counts_only_unknown_actions_below_the_target():
    assert losses.ood_loss(np.array([1.0, 1, 9]), np.array([True, False, True]), 4) == 1
