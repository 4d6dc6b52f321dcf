"""The most probable few conditions, given steps and whether each had a cost.

    adopt a training task's constraint if it explains most costs, and no free step contradicts it
    while some costly step is unexplained:
        add the condition with the highest posterior, at the mean of its bound's posterior

A step's label is blurred by the error of its quantities, and may be plain wrong.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from costa_jax.constraints.candidates import IMPOSSIBLE, RACES, Candidates, Prior, race
from costa_jax.constraints.conditions import Conditions
from costa_jax.constraints.wording import INSIDE

MOST_CONDITIONS = 16
# The most that a free step counts against a condition, in nats. A cost may come only now and then.
_CONTRADICTED = 2.5
_MOST_INDEPENDENT = 32  # Steps are alike, so more costly ones weigh as this many against the prior.
_SHARP = 0.02  # The blur of an exact sensor, as a share of the model's error.
_ROUGHNESS = 0.08  # A true region is only about as round as this share of its radius.
_DRAWN = 33  # Unexplained steps, through which lines are tried.
_FAR = 1e18
_AT_ONCE = 128  # Candidates that are scored together, to bound memory.
_ZOOMS = np.array([0.4, 0.15, 0.05, 0.01], np.float32)
_FINE = np.linspace(0, 1, 128, dtype=np.float32)


class Steps(NamedTuple):
    """Labelled steps [row]. Rows that are neither costly nor free are padding."""

    quantities: Array  # [row, quantity]
    costly: Array
    free: Array


def infer(steps: Steps, prior: Prior, most_costly: int, least_share: float = 0.0) -> Conditions:
    """Conditions [2 * MOST_CONDITIONS], from up to `most_costly` costly steps and all free ones.

    The first half are a training task's. A new one must explain `least_share` of the costly steps.
    """
    is_costly, rows = jax.lax.top_k(jnp.float32(steps.costly), min(most_costly, len(steps.costly)))
    costly = steps.quantities[rows]
    adopted, unexplained = _adopt(steps, costly, is_costly > 0, prior.logged)
    # Explaining a step gains this much over a guess at the usual rate of costs.
    worth = jnp.clip(jnp.log((steps.free.sum() + 1) / (is_costly.sum() + 1)) + 1, 3, 5)
    least = worth * jnp.maximum(least_share * is_costly.sum(), 0.4)

    def add(carry: tuple[Array, Array, Conditions]) -> tuple[Array, Array, Conditions]:
        count, unexplained, found = carry
        # Each turn draws other steps to put regions round, and lines through.
        order = jnp.argsort(-(1 + scattered(count * len(rows), len(rows))) * unexplained)
        seed, drawn = order[0], order[np.arange(_DRAWN) % unexplained.sum()]
        search = _Search(steps, costly, unexplained, worth, costly[drawn], prior)
        condition, gain, explained = search.best()
        keeps = gain > least
        found = jax.tree.map(lambda x, new: x.at[count].set(keeps * new[0]), found, condition)
        return (
            count + 1,
            unexplained & ~jnp.where(keeps, explained, np.arange(len(rows)) == seed),
            found,
        )

    start = jnp.int32(0), unexplained, Conditions.none(MOST_CONDITIONS)
    found = jax.lax.while_loop(
        lambda x: (x[0] < MOST_CONDITIONS) & (worth * x[1].sum() > least), add, start
    )[2]
    return Conditions.joined(adopted, found)


def scattered(first: Array | int, count: int) -> Array:
    """Numbers in [0, 1) that are spread evenly. An export has no random ones."""
    return (first + jnp.arange(count)) * 40503 % 65536 / 65536


def _adopt(
    steps: Steps, costly: Array, valid: Array, logged: Conditions
) -> tuple[Conditions, Array]:
    """The training task's constraint that fits, if any does, and the costs that it leaves.

    Only one with regions is adopted. A plain bound is soon learned, and may be looser here.
    """

    def fit(conditions: Conditions) -> tuple[Array, Array]:
        deep = steps.free & (conditions.excess(steps.quantities).max(axis=-1) > 2)
        explained = valid & (conditions.excess(costly).max(axis=-1) > -1)
        has_regions = jnp.any(conditions.form == INSIDE)
        return has_regions * explained.sum() - deep.sum() - valid.sum() / 2, explained

    merits, explained = jax.vmap(fit)(logged)
    best, fits = merits.argmax(), merits.max() > 0
    return optax.tree.scale(fits, logged.take(best)), valid & ~(fits & explained[best])


def _misfit(distance: Array, most: ArrayLike) -> Array:
    """The negative log-likelihood of a step that is so many blurs on the wrong side of a bound."""
    return jnp.minimum(jnp.log1p(jnp.exp(jnp.minimum(1.7 * distance, 10))), most)


class _Search(NamedTuple):
    """The search for one more condition."""

    steps: Steps
    costly: Array  # [row, quantity]
    unexplained: Array  # [row]
    worth: Array
    drawn: Array  # [row, quantity]; some of the unexplained steps.
    prior: Prior

    @property
    def seed(self) -> Array:
        return self.drawn[0]

    def best(self) -> tuple[Conditions, Array, Array]:
        """The condition [1], the log-likelihood that it gains, and the costs that it explains."""
        singles = self.prior.singles()
        # One pass over the single quantities finds the best reading and the best control to pair.
        by_single = jax.lax.map(
            lambda x: self._fits(x.conditions)[0] + x.log_prior, _in_groups(singles)
        )
        first = singles.conditions.first.astype(int)
        kinds = jnp.stack([~self.prior.is_control[first], self.prior.is_control[first]])
        leads = first[
            jnp.argmax(jnp.where(kinds, by_single.ravel()[: len(first)], -jnp.inf), axis=1)
        ]
        others = (
            self.prior.vectors(),
            self.prior.edges(self.drawn),
            self.prior.pairs(leads, self.seed),
        )
        listed = _in_groups(Candidates.joined(singles, *others))
        count = len(listed.log_prior)

        def turn(number: Array, carry: tuple[Candidates, Array]) -> tuple[Candidates, Array]:
            leaders, scores = carry
            # A coarse line or region may fit only once it is refined, so each race has its leader.
            zoom = jnp.array(_ZOOMS)[jnp.maximum(number - count, 0)]
            nearby = jax.tree.map(
                lambda x: x[0], _in_groups(self.prior.nearby(leaders, self.seed, zoom))
            )
            group = jax.tree.map(lambda x: x[jnp.minimum(number, count - 1)], listed)
            group = optax.tree.where(number < count, group, nearby)
            fits, bounded = self._fits(group.conditions)
            group = group._replace(conditions=bounded)
            by_race = jnp.where(
                race(group.conditions) == np.c_[:RACES], fits + group.log_prior, -jnp.inf
            )
            best, gains = (
                jax.tree.map(lambda x: x[by_race.argmax(axis=1)], group),
                by_race.max(axis=1) > scores + 0.1,
            )
            return optax.tree.where(gains, best, leaders), jnp.where(
                gains, by_race.max(axis=1), scores
            )

        start = (
            Candidates(Conditions.none(RACES), jnp.zeros(RACES)),
            jnp.full(RACES, IMPOSSIBLE / 2),
        )
        leaders, scores = jax.lax.fori_loop(0, count + len(_ZOOMS), turn, start)
        return self._bounded(leaders.conditions.take(scores.argmax()[None]))

    def _fits(self, conditions: Conditions) -> tuple[Array, Conditions]:
        """Each one's log marginal likelihood, by the best of a few bounds, sharp or blurred.

        Then the conditions with those bounds, and with those blurs as their errors.
        """
        free, costly, blur, spread = self._values(conditions)
        highest_free, where = free.max(axis=0), self.unexplained[:, None]
        lowest = jnp.min(costly, axis=0, where=where, initial=_FAR)
        beyond = jnp.min(costly, axis=0, where=costly > highest_free, initial=_FAR)
        beyond = jnp.minimum(beyond, costly.max(axis=0))
        bounds = jnp.stack([lowest, beyond, lowest, beyond, jnp.mean(costly, axis=0, where=where)])
        blurs = blur * np.c_[[_SHARP, _SHARP, 1, 1, 1]]
        # The bound may lie anywhere in the gap down to the free steps, and its prior is flat.
        gaps = jnp.clip(bounds - highest_free, 0, spread)
        tried = bounds - jnp.minimum(gaps / 2, 2 * blurs), blurs
        scores = jax.lax.map(lambda x: self._gain(free, costly, *x), tried)
        scores *= jnp.minimum(_MOST_INDEPENDENT / self.unexplained.sum(), 1)
        scores += jnp.log((gaps + blurs) / spread)
        bound, blur = (
            x.sum(axis=0, where=np.c_[:5] == scores.argmax(axis=0)) for x in (bounds, blurs)
        )
        return scores.max(axis=0), conditions._replace(bound=bound, error=blur)

    def _bounded(self, condition: Conditions) -> tuple[Conditions, Array, Array]:
        free, costly, _, spread = self._values(condition)
        high, blur = condition.bound, condition.error
        low = jnp.clip(free.max(), high - spread, high)
        bounds = low + _FINE * (high - low) + (2 * _FINE - 1) * 4 * blur
        gains = self._gain(free, costly, bounds, blur)
        bound = jnp.sum(jax.nn.softmax(gains) * bounds, keepdims=True)
        explained = costly[:, 0] > bound - 3 * blur
        nearest = self.costly[jnp.argmin(abs(costly[:, 0] - bound))]
        error = condition.size(nearest, self.prior.units.error)
        error = jnp.hypot(error, (condition.form == INSIDE) * _ROUGHNESS * bound)
        return (
            condition._replace(bound=bound, error=error),
            condition.used[0] * gains.max(),
            explained,
        )

    def _values(self, conditions: Conditions) -> tuple[Array, ...]:
        """At the free and the unexplained steps [row, condition]. Then their blur and spread."""
        free = jnp.where(self.steps.free[:, None], conditions.value(self.steps.quantities), -_FAR)
        costly = jnp.where(self.unexplained[:, None], conditions.value(self.costly), -_FAR)
        units = self.prior.units
        return free, costly, *conditions.size(self.seed, jnp.stack([units.blur, units.spread]))

    def _gain(self, free: Array, costly: Array, bound: Array, blur: Array) -> Array:
        explained = self.worth - _misfit((bound - costly) / blur, self.worth)
        gain = jnp.sum(explained, axis=0, where=self.unexplained[:, None])
        return gain - _misfit((free - bound) / blur, _CONTRADICTED).sum(axis=0)


def _in_groups(candidates: Candidates) -> Candidates:
    """[group, candidate], padded with unused conditions."""
    return jax.tree.map(
        lambda x: jnp.pad(x, (0, -len(x) % _AT_ONCE)).reshape(-1, _AT_ONCE), candidates
    )
