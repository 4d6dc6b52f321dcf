"""MuJoCo's constraint problem for one robot, solved by Newton's method.

The acceleration `a` minimises `a'Ma / 2 - a'f + sum(s(Ja - aref))`. Each row's `s` is quadratic
while its force lies between two bounds, and linear beyond them. So a step that leaves every row on
the piece where it began has found the minimum, and needs no further iteration to confirm it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_LINE_SEARCH_STEPS = 3
_RESOLUTION = 1e-6  # A relative change that float32 can hardly show.


class Constraints(NamedTuple):
    """A row for each equality, dry friction, joint limit and edge of a friction pyramid."""

    jacobian: Array  # [dof, row]; a CPU multiplies faster along the longer axis.
    stiffness: Array  # MuJoCo's `efc_D`.
    reference: Array  # Its `efc_aref`.
    least_force: Array
    most_force: Array

    def respond(self, slack: Array) -> tuple[Array, Array]:
        """The forces at this `Ja - aref`, and each row's piece: -1 or 1 at a bound, else 0."""
        wanted = -self.stiffness * slack
        piece = jnp.where(wanted <= self.least_force, -1, wanted >= self.most_force)
        return jnp.clip(wanted, self.least_force, self.most_force), piece


def solve(mass: Array, force: Array, rows: Constraints, start: Array, iterations: int) -> Array:
    """The acceleration under `force` and the constraints, sought from `start`."""

    def iterate(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        qacc, count, _ = carry
        slack = qacc @ rows.jacobian - rows.reference
        forces, piece = rows.respond(slack)
        unbalanced = mass @ qacc - force
        weighted = rows.jacobian * jnp.where(piece == 0, rows.stiffness, 0)
        hessian = mass + jnp.inner(weighted, rows.jacobian)
        step = solve_positive(hessian, rows.jacobian @ forces - unbalanced)
        slack_step = step @ rows.jacobian
        exact = jnp.all(rows.respond(slack + slack_step)[1] == piece)
        length = _line_search(rows, slack, slack_step, step @ unbalanced, step @ mass @ step)
        step *= jnp.where(exact, 1, length)
        # A NaN is no progress either, so that a blow-up does not hold up the rest of a batch.
        progress = jnp.abs(step).max() > _RESOLUTION * jnp.abs(qacc).max()
        return qacc + step, count + 1, ~exact & progress & (count + 1 < iterations)

    first = (start, jnp.int32(0), jnp.bool_(True))
    return jax.lax.while_loop(lambda carry: carry[-1], iterate, first)[0]


def _line_search(
    rows: Constraints, slack: Array, slack_step: Array, slope: Array, curvature: Array
) -> Array:
    """The best length of a step. `slope` and `curvature` are those of the unconstrained cost."""

    def refine(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        length, low, high = carry
        forces, piece = rows.respond(slack + length * slack_step)
        first = slope + length * curvature - jnp.sum(forces * slack_step)
        second = curvature + jnp.sum(rows.stiffness * slack_step**2, where=piece == 0)
        low = jnp.where(first < 0, length, low)
        high = jnp.where(first < 0, high, length)
        guess = length - first / second
        return jnp.where((low <= guess) & (guess <= high), guess, (low + high) / 2), low, high

    bracket = jnp.array([1, 0, jnp.inf], slope.dtype)
    return jax.lax.fori_loop(0, _LINE_SEARCH_STEPS, refine, tuple(bracket))[0]


def solve_positive(matrix: Array, vector: Array) -> Array:
    """Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix.

    Under `vmap` each pass is one operation on all robots. LAPACK would be called once for each.
    """
    system = jnp.column_stack([matrix, vector])
    for pivot in range(len(vector)):
        column = system[:, :1]
        rest = system[:, 1:]
        row = rest[pivot] / column[pivot]
        system = jnp.where(np.arange(len(vector))[:, None] == pivot, row, rest - column * row)
    return system[:, 0]
