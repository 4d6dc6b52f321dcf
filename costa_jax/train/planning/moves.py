"""A coarse model of where the system can go, and what it earns on the way.

A *place* is two entries that wander, as a position does. They do not affect the motion, so a logged
stretch of steps can be replayed from any place. A *move* is a typical such stretch.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.datasets.device import Dataset
from costa_jax.train.planning.stage import Past, PlanningStage, Rows, read
from costa_jax.train.planning.statistics import SKILL_STEPS, Followed, Statistics, centres

CELLS = 48  # Along each side of the grid of places, which spans the logs.
_MOVES = 16
_EXAMPLES = 8  # Logged steps that stand for a move.


class Moves(NamedTuple):
    axes: Array  # [2, obs]; the step from a cell to the next. With fewer such entries, it is 0.
    corner: Array  # [obs]; the first cell's place.
    shifts: Array  # [move, 2]; in cells.
    quantities: Array  # [move, quantity]; of its mean step, in the first cell.
    rewards: Array  # [move, cell, cell]; of a step.
    # [obs]; the reward's slope where that is alike all over, as it may be for an altitude.
    lasting_pay: Array

    @classmethod
    def none(cls, obs_size: int, quantities: int) -> Self:
        shapes = (2, obs_size), obs_size, (_MOVES, 2), (_MOVES, quantities), (_MOVES, CELLS, CELLS)
        return cls._make(map(jnp.zeros, [*shapes, obs_size]))

    @classmethod
    def of(
        cls,
        stage: PlanningStage,
        statistics: Statistics,
        data: Dataset,
        rows: Rows,
        reward: Callable[[Past, Array], Array],
    ) -> Self:
        """From the stretches that begin at `rows`, and a model of the `reward` of an action."""
        obs, change = statistics.obs, Followed.of(data, rows).change
        wanders = statistics.wanders & change.any(axis=0)
        slowest = jnp.argsort(jnp.mean(change**2, axis=0) / obs.std**2 + ~wanders)
        picks = jnp.eye(len(obs.std))[slowest[:2]] * wanders
        picks = jnp.pad(picks, [(0, 2 - len(picks)), (0, 0)])
        moves = cls.none(len(obs.std), 1)._replace(
            axes=picks * (obs.high - obs.low) / (CELLS - 1), corner=obs.low
        )
        shifts = SKILL_STEPS * moves.in_cells(change)
        scaled = shifts / (shifts.std(axis=0) + 1e-9)
        apart = jnp.sum((centres(scaled, _MOVES)[:, None] - scaled) ** 2, axis=-1)
        examples = jax.lax.top_k(-apart, _EXAMPLES)[1]

        some = rows.later(jnp.arange(rows.at.shape[1]) % SKILL_STEPS)
        steps = stage.past(data.steps, some), read(data.steps.action, some.at).clip(-1, 1)
        past, action = jax.tree.map(lambda x: x[examples], steps)
        to_corner = picks.sum(axis=0) * (obs.low - past.now)
        seen = stage.logged_quantities(data.steps, some)[examples]

        def rewards(offset: Array) -> Array:
            return reward(past._replace(obs=past.obs + offset[..., None, :]), action)

        def of_cell(offset: Array) -> Array:
            return rewards(to_corner + offset).mean(axis=1)

        by_cell = jax.lax.map(of_cell, moves.offsets.reshape(CELLS**2, -1), batch_size=CELLS)
        slopes = jax.grad(lambda x: rewards(x).sum())(0 * to_corner)
        slope, spread = slopes.mean(axis=(0, 1)), slopes.std(axis=(0, 1))
        return moves._replace(
            shifts=shifts[examples].mean(axis=1),
            quantities=seen.at[..., : len(obs.std)].add(to_corner).mean(axis=1),
            rewards=by_cell.T.reshape(-1, CELLS, CELLS),
            lasting_pay=slope * (abs(slope) > 2 * spread),
        )

    @property
    def offsets(self) -> Array:
        """Each cell's observation [cell, cell, obs], less the first's."""
        cells = jnp.arange(CELLS)[:, None]
        return (cells * self.axes[0])[:, None] + cells * self.axes[1]

    @property
    def places(self) -> Array:
        """The quantities [quantity] that make up a place, if there are two."""
        is_read = self.axes.any(axis=0) & self.axes[1].any()
        return jnp.pad(is_read, (0, self.quantities.shape[1] - len(is_read)))

    def pace(self, obs: Array, valid: Array) -> Array:
        """How fast the place moves over the `valid` of some steps [time], against a mean move."""
        shifts = self.in_cells(obs[SKILL_STEPS:] - obs[:-SKILL_STEPS])
        own, usual = (jnp.hypot(*x.T) for x in (shifts, self.shifts))
        return jnp.mean(own, where=valid[SKILL_STEPS:]) / usual.mean()

    def in_cells(self, change: Array) -> Array:
        """From [..., obs] to [..., 2]."""
        return change @ self.axes.T / (jnp.sum(self.axes**2, axis=1) + 1e-30)
