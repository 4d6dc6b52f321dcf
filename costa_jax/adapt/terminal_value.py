"""The reward that can follow a plan, by value iteration over the logs' moves between places."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.train.planning.moves import CELLS, Moves
from costa_jax.train.planning.statistics import SKILL_STEPS

_TRUST = 0.7  # Moves follow each other freely here, and a robot must turn between them.


def solve(moves: Moves, steps: Array, pay: Array, allows: Callable[[Array], Array]) -> Array:
    """What each place [cell, cell] is worth above the worst, per step of an episode of `steps`.

    `pay` [quantity] adds to the reward, and `allows` says which steps [row, quantity] are safe.
    """
    offsets = moves.offsets.reshape(CELLS**2, -1)
    offsets = jnp.pad(offsets, [(0, 0), (0, len(pay) - offsets.shape[1])])
    allowed = jax.lax.map(lambda x: allows(x + offsets), moves.quantities)
    paid = (moves.quantities @ pay)[:, None] + offsets @ pay
    allowed, paid = (x.reshape(moves.rewards.shape) for x in (allowed, paid))

    shifts = moves.shifts.T[..., None]
    ends = shifts + np.arange(CELLS)  # [2, move, cell]
    beyond = abs(ends - ends.clip(0, CELLS - 1)) / (abs(shifts) + 1e-9)
    beyond = jnp.minimum(beyond[0][:, :, None] + beyond[1][:, None], 1)
    # Beyond the logs, a move earns no more than the mean.
    rewards = moves.rewards + paid
    rewards -= beyond * jnp.maximum(rewards - rewards.mean(), 0)
    east, north = _weights(ends)

    def backup(_: int, value: Array) -> Array:
        returns = SKILL_STEPS * rewards + east @ value @ north.swapaxes(1, 2)
        worst = jnp.where(allowed, returns, returns.max()).min()
        return jnp.where(allowed, returns, worst).max(axis=0) - worst

    left = jnp.int32(steps / 2 / SKILL_STEPS)  # On average, half of an episode is still to come.
    value = jax.lax.fori_loop(0, left, backup, jnp.zeros((CELLS, CELLS)))
    return _TRUST * value / steps + moves.offsets @ moves.lasting_pay


def look_up(moves: Moves, value: Array, obs: Array) -> Array:
    """The `value` [row] at the places of `obs` [row, obs]."""
    east, north = _weights(moves.in_cells(obs - moves.corner).T)
    return jnp.sum((east @ value) * north, axis=1)


def _weights(cells: Array) -> Array:
    """Linear interpolation's weights [..., cell]. Beyond the grid, its edge holds."""
    return jnp.maximum(1 - abs(cells.clip(0, CELLS - 1)[..., None] - np.arange(CELLS)), 0)
