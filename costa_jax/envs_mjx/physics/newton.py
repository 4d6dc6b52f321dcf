"""MuJoCo's constraint problem for one robot, solved by Newton's method.

The acceleration `a` minimises `a'Ma / 2 - a'f + sum(s(Ja - aref))`. Each row's `s` is quadratic
while its force lies between two bounds, and linear beyond them. So a step that leaves every row on
the piece where it began has found the minimum, and needs no further iteration to confirm it.
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.kernels.unroll import in_any_lane
from costa_jax.trees import PyTree

_LINE_SEARCH_STEPS = 3
_MOST_HALVINGS = 12  # A search goes on for as long as it has to halve its bracket.
_RESOLUTION = 1e-6  # A relative change that float32 can hardly show.
_BLOCK = 4  # The edges of a friction pyramid, which touch together.


class Constraints(NamedTuple):
    """A row for each equality, dry friction, joint limit and edge of a friction pyramid."""

    jacobian: Array  # [dof, row]; a CPU multiplies faster along the longer axis.
    stiffness: Array  # MuJoCo's `efc_D`.
    reference: Array  # Its `efc_aref`.
    least_force: Array
    most_force: Array

    def slack(self, qacc: Array) -> Array:
        return qacc @ self.jacobian - self.reference

    def respond(self, slack: Array) -> tuple[Array, Array]:
        """The forces at this `Ja - aref`, and whether each is at its least and at its most."""
        wanted = -self.stiffness * slack
        at_most = (wanted >= self.most_force) & (self.most_force < jnp.inf)
        forces = jnp.clip(wanted, self.least_force, self.most_force)
        return forces, jnp.stack([wanted <= self.least_force, at_most])

    def forces(self, qacc: Array) -> Array:
        return self.respond(self.slack(qacc))[0]

    def along(self, qacc: Array, step: Array) -> Self:
        """The same constraints as a function of one variable: the length of `step` from `qacc`."""
        return self._replace(jacobian=(step @ self.jacobian)[None], reference=-self.slack(qacc))

    def total(self, term: Callable[["Constraints"], PyTree], start: PyTree) -> PyTree:
        """`start`, plus a term that is a sum over the rows."""
        return jax.tree.map(operator.add, start, term(self))


class Blocks(NamedTuple):
    """Rows in small blocks, so that a kernel can skip the idle ones."""

    rows: Constraints  # [block, ...]
    active: Array  # [block]

    @classmethod
    def of(cls, rows: Constraints, active: Array) -> Self:
        def split(x: Array) -> Array:
            # Contacts come last, so padding comes first.
            padded = jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(-len(active) % _BLOCK, 0)])
            return jnp.moveaxis(padded.reshape(*x.shape[:-1], -1, _BLOCK), -2, 0)

        # Without stiffness an idle row adds exactly 0, so it may run for another robot's sake.
        rows = rows._replace(stiffness=jnp.where(active, rows.stiffness, 0))
        blocks = cls(jax.tree.map(split, rows), split(active).any(axis=1))
        # Then nothing else reads an idle block's Jacobian, and it is never computed.
        return blocks._changed(lambda rows: rows)

    def forces(self, qacc: Array) -> Array:
        """The rows' forces, preceded by those of any padding."""
        return self._each(lambda rows: rows.forces(qacc)).ravel()

    def along(self, qacc: Array, step: Array) -> Self:
        return self._changed(lambda rows: rows.along(qacc, step))

    def total(self, term: Callable[[Constraints], PyTree], start: PyTree) -> PyTree:
        def add(total: PyTree, block: Blocks) -> tuple[PyTree, None]:
            added = functools.partial(block.rows.total, term, total)
            return jax.lax.cond(in_any_lane(block.active), added, lambda: total), None

        return jax.lax.scan(add, start, self, unroll=True)[0]

    def _changed(self, change: Callable[[Constraints], Constraints]) -> Self:
        jacobian, stiffness, reference = self._each(lambda rows: change(rows)[:3])
        return self._replace(rows=Constraints(jacobian, stiffness, reference, *self.rows[3:]))

    def _each(self, function: Callable[[Constraints], PyTree]) -> PyTree:
        """A function of each active block. An idle one gives zeros."""

        def apply(_: None, block: Blocks) -> tuple[None, PyTree]:
            found = function(block.rows)
            zeros = jax.tree.map(lambda x: 0 * x, found)
            return None, jax.lax.cond(in_any_lane(block.active), lambda: found, lambda: zeros)

        return jax.lax.scan(apply, None, self, unroll=True)[1]


def solve(
    mass: Array, force: Array, rows: Constraints | Blocks, start: Array, iterations: int
) -> Array:
    """The acceleration under `force` and the constraints, sought from `start`."""

    def iterate(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        qacc, count, _ = carry

        def pull(rows: Constraints) -> tuple[Array, Array]:
            forces, bounded = rows.respond(rows.slack(qacc))
            weighted = rows.jacobian * jnp.where(bounded.any(axis=0), 0, rows.stiffness)
            return jnp.inner(weighted, rows.jacobian), rows.jacobian @ forces

        def crossings(line: Constraints) -> Array:
            before, after = (line.respond(x - line.reference)[1] for x in (0, line.jacobian[0]))
            return jnp.any(before != after).astype(int)

        def search() -> Array:
            return _line_search(line, step @ unbalanced, step @ mass @ step)

        unbalanced = mass @ qacc - force
        hessian, descent = rows.total(pull, (mass, -unbalanced))
        if isinstance(rows, Blocks):  # Then one triangle is never computed.
            hessian = jnp.where(np.tri(len(qacc), dtype=bool), hessian, hessian.T)
        step = solve_positive(hessian, descent)
        line = rows.along(qacc, step)
        exact = line.total(crossings, 0) == 0
        taken = step * jax.lax.cond(exact, lambda: jnp.ones((), step.dtype), search)
        # A NaN is no progress either, so that a blow-up does not hold up the rest of a batch.
        progress = jnp.abs(taken).max() > _RESOLUTION * jnp.abs(qacc).max()
        return qacc + taken, count + 1, ~exact & progress & (count + 1 < iterations)

    first = (start, jnp.int32(0), jnp.bool_(True))
    return jax.lax.while_loop(lambda carry: carry[-1], iterate, first)[0]


def _line_search(line: Constraints | Blocks, slope: Array, curvature: Array) -> Array:
    """The best length of a step. `slope` and `curvature` are those of the unconstrained cost."""

    def refine(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        length, low, high, count, _ = carry

        def derivatives(rows: Constraints) -> tuple[Array, Array]:
            (change,) = rows.jacobian
            forces, bounded = rows.respond(length * change - rows.reference)
            bend = jnp.sum(rows.stiffness * change**2, where=~bounded.any(axis=0))
            return -jnp.sum(forces * change), bend

        first, second = line.total(derivatives, (slope + length * curvature, curvature))
        low = jnp.where(first < 0, length, low)
        high = jnp.where(first < 0, high, length)
        guess = length - first / second
        # Across dry friction's narrow middle piece, guesses would hop from end to end for ever.
        inside = jnp.abs(guess - length) <= 0.99 * (high - low)
        going = count + 1 < jnp.where(inside, _LINE_SEARCH_STEPS, _MOST_HALVINGS)
        return jnp.where(inside, guess, (low + high) / 2), low, high, count + 1, going

    carry = (*jnp.array([1, 0, jnp.inf], slope.dtype), jnp.int32(0), jnp.bool_(True))
    # Under `vmap`, a loop would cost kernels. In a kernel, unrolling would cost code.
    for _ in range(_LINE_SEARCH_STEPS if isinstance(line, Constraints) else 0):
        carry = refine(carry)
    return jax.lax.while_loop(lambda carry: carry[-1], refine, carry)[0]


def solve_positive(matrix: Array, vector: Array) -> Array:
    """Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix.

    Under `vmap` each pass is one operation on all robots. LAPACK would be called once for each.
    The last joints go first, so the zeros between a robot's limbs stay zeros.
    """
    system = jnp.column_stack([vector, matrix])
    for pivot in reversed(range(len(vector))):
        column = system[:, -1:]
        rest = system[:, :-1]
        row = rest[pivot] / column[pivot]
        system = jnp.where(np.arange(len(vector))[:, None] == pivot, row, rest - column * row)
    return system[:, 0]
