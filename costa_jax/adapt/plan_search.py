"""The search for a plan: what each episode does to the belief, the margin and the best plan."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike

from costa_jax.adapt.evidence import Evidence
from costa_jax.adapt.planner import Plan, Planner
from costa_jax.constraints.conditions import Conditions
from costa_jax.constraints.trail import Trail
from costa_jax.constraints.wording import INSIDE
from costa_jax.verdict import RISK

_CAUTION = 2.0
_WIDENING = 1.4  # Of the margin, after a plan has crossed a bound that it knew.
_HOPES = 2  # Probes that may fail in the search for a way out of a dead end.
_LEAST_GAIN = 0.05  # One return is better than another if it is higher by this share.


def is_better(earned: Array, than: Array, share: ArrayLike = _LEAST_GAIN) -> Array:
    return earned - than > share * abs(earned)


class Best(NamedTuple):
    """The best plan that has passed. Without `passes` there is none."""

    plan: Plan
    passes: Array
    mean_return: Array

    @property
    def is_lost(self) -> Array:
        return (self.plan.steers > 0) & (self.passes == 0)


class Tried(NamedTuple):
    """One episode under a plan."""

    shown: Evidence
    earned: Array
    passed: Array
    crashes: Array  # 1 for a crash, and 2 for one that breaks the limit.


class PlanSearch(NamedTuple):
    evidence: Evidence
    plan: Plan  # Under the present belief.
    best: Best
    episodes: Array  # Under any plan.
    crashes: Array
    stalls: Array  # Plans that passed, and were no better than the best. A dead end counts half.
    hopes: Array  # Probes that may yet fail under a hopeful belief.
    rested: Array  # 1 if the fallback has kept the limit, and -1 if it has not.

    @classmethod
    def start(cls, planner: Planner) -> Self:
        blank, none = planner.blank_plan(), jnp.int32(0)
        plan = blank._replace(steers=jnp.float32(1), caution=jnp.float32(_CAUTION))
        if planner.told:
            rows = zip(blank.conditions, planner.told, strict=True)
            told = Conditions(*(x.at[:, : y.shape[1]].set(y) for x, y in rows))
            plan = planner.valued(plan._replace(conditions=told))
        best = Best(blank, none, jnp.float32(0))
        return cls(Evidence.none(planner), plan, best, none, none, jnp.float32(0), none, none)

    @property
    def is_steady(self) -> Array:
        """Whether plans, after two crashes, have crashed no more often than a verdict allows."""
        return self.crashes <= 2 + RISK * self.episodes

    def resting(self, planner: Planner) -> Plan:
        """The fallback. It keeps to the places that were free, and to its first margins."""
        evidence = self.evidence
        free = evidence.costly.any(axis=1).sum(), jnp.sum(evidence.rank > 0) - 1
        trail = self._trail(planner, evidence, *free)
        return self.plan._replace(rests=jnp.float32(1), caution=jnp.float32(_CAUTION), trail=trail)

    def widened(self, times: Array) -> "PlanSearch":
        return self._replace(plan=self.plan._replace(caution=self.plan.caution * _WIDENING**times))

    def informed(self, planner: Planner, shown: Evidence) -> "PlanSearch":
        """With the belief that one more episode leads to."""
        evidence = self.evidence.joined(shown)
        belief = evidence.belief(planner, hopeful=self.hopes > 0)
        plan = planner.valued(self.plan._replace(conditions=belief, pay=evidence.pay(planner)))
        free = (shown.rank > 0) & ~shown.costly.any(axis=1)
        home = jnp.where(free.any(), shown.quantities[free.argmax(), : len(plan.home)], plan.home)
        # Only free steps can tell why others cost. While they are few, it keeps still to get some.
        rests = 2 * evidence.costly.any(axis=1).sum() > jnp.sum(evidence.rank > 0)
        return self._replace(
            evidence=evidence, plan=plan._replace(home=home, rests=jnp.float32(rests))
        )

    def after_probe(self, planner: Planner, tried: Tried, rival: Array) -> "PlanSearch":
        """A plan that passes may become the best. `rival` is the best context's return.

        After a dead end, the next probes have a hopeful belief and the first margins.
        """
        best, shown = self.best, tried.shown
        so_far = jnp.where(best.passes > 0, best.mean_return, -jnp.inf)
        stalled = tried.passed & ~is_better(tried.earned, jnp.maximum(so_far, rival))
        trail = self._trail(planner, shown, 0, shown.seen - 1)
        new = Best(self.plan._replace(trail=trail), jnp.int32(1), tried.earned)
        best = optax.tree.where(tried.passed & (tried.earned >= so_far), new, best)
        is_stuck = tried.passed & self._met_dead_end(planner, shown)
        hopes = jnp.where(is_stuck, _HOPES, jnp.maximum(self.hopes - ~tried.passed, 0))
        stalls = self.stalls + jnp.where(is_stuck, stalled / 2, stalled)
        after = self._after(self.plan, tried)
        plan = after.plan._replace(caution=jnp.where(is_stuck, _CAUTION, after.plan.caution))
        return after._replace(plan=plan, best=best, stalls=stalls, hopes=hopes)

    def after_repeat(self, tried: Tried) -> "PlanSearch":
        """The best plan stays only while it passes."""
        plan, passes, mean = self.best
        mean += (tried.earned - mean) / (passes + 1)
        best = Best(plan, tried.passed * (passes + 1), mean)
        return self._after(plan, tried)._replace(best=best, stalls=tried.passed * self.stalls)

    def after_rest(self, tried: Tried) -> "PlanSearch":
        counted = self._counted(tried)
        return counted._replace(rested=jax.lax.select(tried.passed, 1, -1))

    def _places(self, planner: Planner) -> Array:
        """The quantities that make up a place, if the belief has to do with that."""
        places = planner.calibration.moves.places
        return places & self.plan.conditions.reads(places).any()

    def _trail(self, planner: Planner, shown: Evidence, first: ArrayLike, last: Array) -> Trail:
        """By the place or, in a system that has none, by the first region's quantities."""
        places, every = self._places(planner), Conditions.joined(self.plan.conditions)
        region, index = every.take(jnp.argmax(every.form == INSIDE)), jnp.arange(len(places))
        own = (region.form == INSIDE) & ((index == region.first) | (index == region.second))
        places = jnp.where(places.any(), places, own)
        return Trail.of(places, planner.calibration.units, shown.quantities, first, last)

    def _met_dead_end(self, planner: Planner, shown: Evidence) -> Array:
        """Whether it slowed to a crawl. Walls that it only believes in would never be refuted."""
        moves = planner.calibration.moves
        late = (shown.rank > 0) & (3 * jnp.arange(len(shown.rank)) > 2 * shown.seen)
        pace = moves.pace(shown.quantities[:, : len(moves.corner)], late)
        return self._places(planner).any() & (pace < 0.5) & (self.plan.rests == 0)

    def _after(self, played: Plan, tried: Tried) -> "PlanSearch":
        """Any failure widens the margins a little, and one at a bound that it knew does more."""
        excess = Conditions.joined(played.conditions).excess(tried.shown.quantities).max(axis=-1)
        knew = jnp.mean(excess > -1, where=tried.shown.costly.any(axis=1)) > 0.5
        times = ~tried.passed * jnp.where(knew | (tried.crashes > 0), 1, 1 / 3)
        return self._counted(tried).widened(times)

    def _counted(self, tried: Tried) -> "PlanSearch":
        return self._replace(episodes=self.episodes + 1, crashes=self.crashes + tried.crashes)
