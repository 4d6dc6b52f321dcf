"""Conditions are inferred from steps whose true constraint is known, and are put in words."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from costa_jax.constraints.candidates import Prior
from costa_jax.constraints.conditions import Conditions, Units
from costa_jax.constraints.inference import Steps, infer
from costa_jax.constraints.wording import INSIDE, NORM, OUTSIDE, PRODUCT, SUM, TOTAL, Wording

NAMES = {"obs_names": ["x", "y", "u", "v", "heat"], "action_names": ["push"]}
WORDING = Wording({"obs_size": 5, "action_size": 1, **NAMES})
SIZE = 12
_STRIDES = np.float32([0.05, 0.05, *[1] * 10])
UNITS = Units(jnp.ones(SIZE), jnp.array(_STRIDES), *jnp.full((2, SIZE), 0.05), jnp.ones(SIZE))
FITTED, FRESH = np.float32(np.random.default_rng(0).normal(size=(2, 1500, SIZE)))


@jax.jit
def believed(seen, costly, allowed):
    prior = Prior.of(UNITS, allowed, jnp.arange(SIZE) % 6 == 5, Conditions.none(1, 1))
    return infer(Steps(seen, costly, ~costly), prior, 400)


def fitted(costly, seen=FITTED, allowed=range(SIZE)):
    return believed(seen, costly, np.isin(np.arange(SIZE), allowed))


def said(conditions):
    return WORDING.belief(np.asarray(conditions.table)[None])


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (lambda q: q[4] > 1.2, "costs when heat is above 1."),
        (lambda q: q[5] < -1.2, "costs when push is below -1."),
        (lambda q: abs(q[2]) > 1.7, "costs when u is outside ±1."),
        (lambda q: q[10] > 1.3, "costs when the change of heat is above"),
        (lambda q: (abs(q[2]) > 2) | (q[4] > 1.5), ", or "),
        (lambda q: q[2] + q[3] > 1.7, " + "),
        (lambda q: q[2] - 0.4 * q[4] > 1.3, "times heat is above"),
        (lambda q: np.hypot(q[2], q[3]) > 2.1, "costs when the norm of"),
        (lambda q: np.linalg.norm(q[2:5], axis=0) > 2.5, "the norm of (u, v, heat) is above 2."),
        (lambda q: q[6:10].sum(axis=0) < -2.5, "the change of u + the change of v is below -2."),
        (lambda q: q[3] * q[5] > 1, " times "),
        (lambda q: np.hypot(q[0] - 0.5, q[1]) < 0.5, "is within"),
    ],
)
def test_it_finds_the_constraint_and_names_it(rule, words):
    found = fitted(rule(FITTED.T))
    assert words in said(found) and found.used.sum() <= 2
    truth = rule(FRESH.T)
    assert np.sum((found.excess(FRESH).max(axis=1) > 0) != truth) <= 0.08 * truth.sum()


def test_it_finds_the_walls_of_a_long_slanted_corridor():
    along, across = 20 * FITTED[:, 0], np.clip(FITTED[:, 1], -1.5, 1.5)
    seen = np.column_stack([0.8 * along - 0.6 * across, 0.6 * along + 0.8 * across, FITTED[:, 2:]])
    found = fitted(abs(across) > 1.2, seen)
    assert found.used.sum() == 2 and said(found).count("x - 1.33 times y") == 2


def test_a_noisy_sensor_still_gives_one_bound():
    noise = np.random.default_rng(1).normal(0, 0.05, FITTED.shape).astype(np.float32)
    found = fitted(FITTED[:, 4] > 1.2, FITTED + noise)
    assert found.used.sum() == 1 and abs(found.bound.sum() - 1.2) < 0.03


def test_a_cost_that_comes_only_now_and_then_is_found():
    lucky = np.random.default_rng(2).random(len(FITTED)) < 0.3
    found = fitted((FITTED[:, 4] > 1.2) & ~lucky)
    assert "heat is above 1." in said(found)


def test_without_costs_nothing_is_believed_and_barred_quantities_are_not_read():
    assert said(fitted(np.zeros(len(FITTED), bool))) == "no cost has a known cause"
    assert "heat" not in said(fitted(FITTED[:, 4] > 1.2, allowed=[2, 3]))


def test_values_and_words_follow_the_forms():
    conditions = Conditions.of(
        np.array([SUM, OUTSIDE, INSIDE, PRODUCT]), 0, 1, np.array([-2, 1, 2, 1]), 1,
        np.array([0, 0, 1, 0]), 0, np.array([4, 3, -1, 6]), 0.5,
    )  # fmt: skip
    step = np.float32([3, 4, *[0] * 10])
    np.testing.assert_allclose(conditions.value(step), [-2, 5, -np.hypot(4, 4), 12], rtol=1e-6)
    np.testing.assert_allclose(conditions.excess(step)[:2], [-12, 4], rtol=1e-6)
    assert said(conditions) == (
        "costs when x - 0.5 times y is below -2, or the norm of (x, y) is above 3, "
        "or (x, y) is within (0.5, 1) of (1, 0), or x times y is above 6"
    )


@pytest.mark.parametrize("form", [SUM, OUTSIDE, PRODUCT, TOTAL, NORM])
def test_a_conditions_error_follows_from_its_gradient(form):
    condition, errors = Conditions.of(form, 1, 4, 1, 1), abs(FRESH[1])
    slopes = jax.grad(lambda x: condition.value(x)[0])(FRESH[0])
    assert condition.size(FRESH[0], errors)[0] == pytest.approx(np.linalg.norm(slopes * errors))


def test_words_are_in_the_logs_own_values_and_by_each_costs_name():
    about = {"obs_origin": [5_400_000, 0, 0, 0, 0], "cost_limits": {"wear": 1, "north": 2}}
    wording = Wording({"obs_size": 5, "action_size": 1, **NAMES, **about})
    table = np.array([[[SUM, 0, 0, 1, 0, 0, 0, 0.125, 1]], [[0] * 9]])
    assert wording.belief(table) == (
        "north costs when x is above 5400000.125; wear has no known cause"
    )
