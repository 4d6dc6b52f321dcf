"""Value iteration on a plane where only the east pays."""

import jax.numpy as jnp
import numpy as np

from costa_jax.adapt.terminal_value import look_up, solve
from costa_jax.train.planning.moves import CELLS, Moves
from costa_jax.train.planning.statistics import SKILL_STEPS

SHIFTS = jnp.array([[0.0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
PAID = np.broadcast_to(1.0 * (np.c_[:CELLS] >= 30), (5, CELLS, CELLS))
MOVES = Moves(jnp.eye(2), jnp.zeros(2), SHIFTS, jnp.zeros((5, 2)), PAID, jnp.zeros(2))


def values(allows, places):
    value = solve(MOVES, jnp.float32(80 * SKILL_STEPS), jnp.zeros(2), allows)
    return look_up(MOVES, value, jnp.array(places, float))


def test_a_place_is_worth_as_much_less_as_its_way_round_a_wall_is_long():
    def allows(seen):
        return (abs(seen[:, 0] - 20) > 1.5) | (seen[:, 1] >= 20)

    goal, past, before_gap, behind_wall = values(allows, [[30, 9], [25, 9], [15, 25], [15, 9]])
    per_move = (goal - past) / 5
    np.testing.assert_allclose((goal - before_gap) / per_move, 15, 1e-3)
    np.testing.assert_allclose((goal - behind_wall) / per_move, 15 + 11, 1e-3)
