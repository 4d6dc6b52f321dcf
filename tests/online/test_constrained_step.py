"""CPO's step beside a general solver, which knows nothing of its cases."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from costa_jax.online.constrained_step import constrained_step, step_to_edge

MAX_KL = 0.01


def random_problem(seed, alignment):
    """H, g and b, where H⁻¹g and H⁻¹b have this cosine in H's metric, and b moves the cost by 1."""
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(5, 5)) / 3 + np.eye(5)
    along, across = np.linalg.qr(rng.normal(size=(5, 2)))[0].T
    g = root @ (alignment * along + np.sqrt(1 - alignment**2) * across)
    return root @ root.T, rng.uniform(0.5, 5) * g, root @ along / np.sqrt(2 * MAX_KL)


@jax.jit
def ours(h, gain, harm, overspend):
    return constrained_step(gain, harm, overspend, h.__matmul__, MAX_KL)


def step(h, g, b, overspend):
    return ours(h, np.linalg.solve(h, g), np.linalg.solve(h, b), overspend)


def solve(h, objective, *constraints):
    region = {"type": "ineq", "fun": lambda x: 1 - x @ h @ x / 2 / MAX_KL}
    constraints = [region, *({"type": "ineq", "fun": fun} for fun in constraints)]
    result = minimize(objective, np.zeros(5), method="SLSQP", constraints=constraints, tol=1e-9)
    assert result.success
    return result.x


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("overspend", "alignment", "binds"),
    [
        pytest.param(-1.5, 0.9, False, id="the whole region is feasible"),
        pytest.param(-0.5, 0.2, False, id="feasible, and the boundary is not in the way"),
        pytest.param(-0.5, 0.9, True, id="feasible, and the boundary is in the way"),
        pytest.param(0.0, 0.5, True, id="on the boundary"),
        pytest.param(0.5, 0.5, True, id="infeasible, and the boundary is in reach"),
        pytest.param(0.5, -0.9, False, id="infeasible, and reward leads back"),
    ],
)
def test_it_is_the_constrained_optimum(seed, overspend, alignment, binds):
    h, g, b = random_problem(seed, alignment)
    expected = solve(h, lambda x: -g @ x, lambda x: -overspend - b @ x)
    assert (abs(b @ expected + overspend) < 1e-6) == binds
    assert_allclose(step(h, g, b, overspend), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_where_nothing_is_feasible_it_lowers_the_cost_most(seed):
    h, g, b = random_problem(seed, alignment=0.3)
    expected = solve(h, lambda x: b @ x)
    assert b @ expected + 1.5 > 0
    assert_allclose(step(h, g, b, 1.5), expected, atol=1e-4)


def test_without_a_cost_gradient_it_is_trpos_step_or_none():
    h, g, b = random_problem(0, alignment=0.3)
    expected = solve(h, lambda x: -g @ x)
    assert_allclose(step_to_edge(np.linalg.solve(h, g), h.__matmul__, MAX_KL), expected, atol=1e-4)
    assert_allclose(step(h, g, 0 * b, -0.1), expected, atol=1e-4)
    assert_allclose(step(h, g, 0 * b, 0.1), 0)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("scale", [1, 0])
def test_with_nothing_to_gain_along_the_boundary_it_still_keeps_both_constraints(seed, scale):
    h, g, b = random_problem(seed, alignment=1)
    x = np.array(step(h, scale * g, b, 0.3))
    assert b @ x == pytest.approx(-0.3, abs=1e-3)
    assert x @ h @ x / 2 <= 1.001 * MAX_KL
