"""What a hidden task's episodes have shown: where steps cost, and how their rewards differ."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.adapt.constraint import Constraint, Stated
from costa_jax.adapt.planner import Planner
from costa_jax.constraints.conditions import Conditions
from costa_jax.constraints.inference import MOST_CONDITIONS, Steps, infer, scattered
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError
from costa_jax.train.planning.stage import Rows

_MOST_COSTLY = 96
_RIDGE = 1e-3
_LEAST_GAIN = 0.02  # The share of the logs' variance of rewards that a correction must explain.


class Evidence(NamedTuple):
    """A sample [row] of all steps, which has the costly ones first."""

    quantities: Array  # [row, quantity]
    costly: Array  # [row, cost]
    surplus: Array  # The reward, less the model's.
    rank: Array  # The highest stay in the sample. It is 0 for padding.
    seen: Array  # The number of rows so far.

    @classmethod
    def none(cls, planner: Planner) -> Self:
        sample = 0 * planner.calibration.sample
        costly = jnp.zeros((len(sample), planner.world_model.problem.cost_count), bool)
        return cls(sample, costly, sample[:, 0], sample[:, 0], jnp.int32(0))

    def of_episode(
        self, planner: Planner, steps: Transition, costly: Array, valid: Array
    ) -> "Evidence":
        """The next episode's steps [time], with their labels [time, cost]."""
        model, time = planner.world_model, jnp.arange(len(valid))[None]
        episode = jax.tree.map(lambda x: x[None], steps), Rows(time, 0 * time, time)
        past, action = model.past(*episode), jnp.clip(steps.action, -1, 1)
        expected = model.predict(planner.world_params, planner.statistics, past, action).reward
        seen = model.logged_quantities(*episode)
        costly &= valid[:, None]
        rank = valid * (1 + scattered(self.seen, len(valid)) + costly.any(axis=1))
        return Evidence(
            valid[:, None] * seen, costly, valid * (steps.reward - expected), rank, valid.sum()
        )

    def joined(self, later: "Evidence") -> "Evidence":
        both = [jnp.concatenate(x) for x in zip(self[:-1], later[:-1], strict=True)]
        kept = jax.lax.top_k(both[-1], len(self.rank))[1]
        return Evidence._make([*(x[kept] for x in both), self.seen + later.seen])

    def belief(self, planner: Planner, hopeful: Array) -> Conditions:
        """Each cost's conditions [cost, condition]. Those that were stated come first.

        A `hopeful` belief has no endless walls: a place costs only near where costs were met.
        """
        calibration, model = planner.calibration, planner.world_model

        def of_cost(inputs: tuple[Array, Conditions, Conditions | None]) -> Conditions:
            costly, logged, told = inputs
            free = (self.rank > 0) & ~costly
            if told is not None:
                costly &= told.excess(self.quantities).max(axis=-1) < -1
            prior = model.prior(calibration.units, logged)
            prior = prior.only_regions_on(hopeful & calibration.moves.places)
            found = infer(Steps(self.quantities, costly, free), prior, _MOST_COSTLY)
            return found if told is None else Conditions.joined(told, found)

        return jax.lax.map(of_cost, (self.costly.T, calibration.logged, planner.told))

    def pay(self, planner: Planner) -> Array:
        """A ridge regression [quantity] of the surplus, or 0 if that explains little."""
        spread, weights = (
            planner.calibration.units.spread,
            (self.rank > 0) / jnp.maximum(jnp.sum(self.rank > 0), 1),
        )
        x = (self.quantities - weights @ self.quantities) / spread
        y = self.surplus - weights @ self.surplus
        gram, moments = (x.T * weights) @ x + _RIDGE * jnp.eye(len(spread)), (x.T * weights) @ y
        slopes = _solve(gram, moments)
        least = jnp.maximum(
            weights @ y**2 * 0.7, _LEAST_GAIN * planner.statistics.outcome.std[-1] ** 2
        )
        return (slopes @ moments > least) * slopes / spread


def told(
    planner: Planner | None, constraint: Constraint, origin: Sequence[float] | None
) -> Planner:
    """A planner that keeps a stated constraint. Costs can still add to what it believes."""
    if planner is None:
        raise InputError(
            "this run has no planner to keep a stated constraint; train one with --signals auto, "
            "or if it is an older run, give it to `costa train` again"
        )
    if not planner.is_trusted:
        raise InputError(
            "this run cannot keep a stated constraint: its world model is unfinished, or leaves "
            f"{planner.calibration.unexplained:.0%} of held-out logs unexplained"
        )
    stated = Stated(constraint, tuple(origin or [0.0] * planner.world_model.problem.obs_size))
    stated.check(planner.calibration.sample)
    return planner.replace(
        stated=stated, told=_fit(planner, stated.forbids(planner.calibration.sample))
    )


@jax.jit
def _fit(planner: Planner, forbidden: Array) -> Conditions:
    """Conditions [cost, condition] that forbid these logged steps. The first cost has them."""
    calibration = planner.calibration
    prior = planner.world_model.prior(calibration.units)
    order = jnp.argsort(scattered(0, len(forbidden)))  # The sample is in the order of the tasks.
    steps = Steps(calibration.sample[order], forbidden[order], ~forbidden[order])
    found = infer(steps, prior, len(forbidden) // 2).take(slice(-MOST_CONDITIONS, None))
    return jax.tree.map(
        lambda x: jnp.pad(x[None], [(0, len(calibration.logged.form) - 1), (0, 0)]), found
    )


def _solve(matrix: Array, target: Array) -> Array:
    """By conjugate gradients, since ONNX has no solver."""

    def step(_: int, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        solution, residual, direction = carry
        image = matrix @ direction
        length = residual @ residual / (direction @ image + 1e-30)
        left = residual - length * image
        turn = left @ left / (residual @ residual + 1e-30)
        return solution + length * direction, left, left + turn * direction

    return jax.lax.fori_loop(0, 30, step, (0 * target, target, target))[0]
