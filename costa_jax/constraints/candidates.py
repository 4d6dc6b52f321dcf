"""The conditions that inference tries, without their bounds, and the prior over them."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.constraints.conditions import Conditions, Units
from costa_jax.constraints.wording import INSIDE, NORM, OUTSIDE, PRODUCT, SUM, TOTAL

IMPOSSIBLE = -1e6  # A log-probability.
RACES = 4
_SLOWEST = 4  # A region lies in two of so many quantities, which move most slowly.
_PLACE_PACE = 0.07  # The share of its spread that a place moves in a step, as a prior deviation.
_PATCHY = 50.0  # Nats against an endless condition on a place where the logs' costs lie in regions.
_ANGLES = 8
# A region's radius, as a share of the spread of its quantities, and the log-prior of each.
_RADII = {0.06: -2.0, 0.15: -1.0, 0.35: 0.0, 0.8: -0.5}
_LOGGED_WEIGHT = 0.8  # The prior's share for what the training tasks' constraints are like.
# The rest of it, by kind: bounds, bands, plain pairs or vectors, slanted lines and regions.
_BOUND, _BAND, _PAIR, _SLANT, _REGION = range(5)
_KINDS = np.array([0.5, 0.2, 0.15, 0.05, 0.1])


class Candidates(NamedTuple):
    conditions: Conditions
    log_prior: Array

    @classmethod
    def joined(cls, *parts: "Candidates") -> Self:
        conditions, log_priors = zip(*parts, strict=True)
        return cls(Conditions.joined(*conditions), jnp.concatenate(log_priors))


class Prior(NamedTuple):
    units: Units
    logged: Conditions  # [task, condition]; the training tasks' constraints.
    chances: Array  # [quantity]; that a condition reads it.
    kinds: Array  # [kind]; their chances.
    is_control: Array  # [quantity]
    patchy: Array  # [quantity]; nats against a condition on it that is not a region.

    @classmethod
    def of(cls, units: Units, allowed: Array, is_control: Array, logged: Conditions) -> Self:
        """Conditions read only the `allowed` quantities."""
        every = Conditions.joined(logged)
        index = jnp.arange(len(allowed))[:, None]
        reads = every.used & ((every.first == index) | ((every.second == index) & (every.b != 0)))

        def mixed(counts: Array, others: Array) -> Array:
            share = _LOGGED_WEIGHT * every.used.any()
            return share * counts / jnp.maximum(counts.sum(), 1) + (1 - share) * others

        kinds = every.used & (_kind(every) == jnp.arange(len(_KINDS))[:, None])
        chances = mixed(reads.sum(axis=1), allowed / jnp.maximum(allowed.sum(), 1))
        kinds = mixed(kinds.sum(axis=1), jnp.array(_KINDS))
        patchy = _PATCHY * jnp.any(reads & (every.form == INSIDE), axis=1)
        return cls(units, logged, chances, kinds, is_control, patchy)

    def only_regions_on(self, places: Array) -> "Prior":
        """It expects nothing endless on these quantities, whatever the training tasks have."""
        stays = ~self.logged.reads(places) | (self.logged.form == INSIDE)
        logged = jax.tree.map(lambda x: stays * x, self.logged)
        return self._replace(logged=logged, patchy=self.patchy - IMPOSSIBLE * places)

    def singles(self) -> Candidates:
        """An upper bound, a lower bound and a band on each quantity, and the logs' own forms."""
        index = np.arange(len(self.chances))
        singles = Conditions.of(np.c_[[SUM, SUM, OUTSIDE]], index, index, np.c_[[1, -1, 1]])
        logged = Conditions.joined(self.logged)
        again = logged.used & (logged.form != INSIDE)
        chance = _LOGGED_WEIGHT * again / jnp.maximum(logged.used.sum(), 1)
        return Candidates.joined(
            self.weighed(singles), Candidates(logged, _log(chance) - self._doubt(logged))
        )

    def vectors(self) -> Candidates:
        """The totals and norms of three or four neighbouring quantities, and of all controls."""
        count = len(self.chances)
        first = jnp.append(np.tile(np.arange(count), 2), self.is_control.argmax())
        last = jnp.append(first[:-1] + np.repeat([2, 3], count), count // 2 - 1)
        last = jnp.minimum(last, count - 1)
        within = (first <= np.c_[:count]) & (np.c_[:count] <= last)
        is_alike = self.is_control[:, None] == self.is_control[first]
        size = within.sum(axis=0)
        least = jnp.min(is_alike * self.chances[:, None], axis=0, where=within, initial=1)
        # It is as likely as a pair of its least likely quantity, and less so the longer it is.
        chance = (size > 2) * self.kinds[_PAIR] * (least / jnp.maximum(size - 1, 1)) ** 2
        forms, signs = np.c_[[TOTAL, TOTAL, NORM]], np.c_[[1, -1, 1]]
        conditions = Conditions.of(forms, first, last, signs, 1)
        return Candidates(conditions, _log(jnp.tile(chance, 3)) - self._doubt(conditions))

    def edges(self, costly: Array) -> Candidates:
        """Lines through each `costly` step [row] and the next, as in RANSAC.

        Many such steps lie at the edge, and a long edge needs a finer slant than a grid has.
        """
        u, v = self._places
        stride = self.units.stride
        along = jnp.diff(costly, axis=0) / stride + 1e-6
        east, north = along[:, u], along[:, v]
        sides = np.array([1, -1])[:, None, None] / jnp.hypot(east, north)
        slopes = sides * north / stride[u], -sides * east / stride[v]
        return self.weighed(Conditions.of(SUM, u, v, *slopes))

    def pairs(self, leads: Array, costly: Array) -> Candidates:
        """The quantities `leads` with each other one, and the slowest with each other.

        Regions lie round the quantities of one `costly` step.
        """
        pace, (u, v) = self._pace, self._places
        first = jnp.concatenate([u, leads.repeat(len(pace))])
        second = jnp.concatenate([v, np.tile(np.arange(len(pace)), len(leads))])
        forms = [SUM] * 4 + [OUTSIDE, PRODUCT, PRODUCT]
        a, b = [1, 1, -1, -1, 1, 1, -1], [1, -1, 1, -1, 1, 1, 1]
        plain = Conditions.of(np.c_[forms], first, second, np.c_[a], np.c_[b])
        angles = np.c_[(np.arange(_ANGLES) + 0.5) * 2 * np.pi / _ANGLES]
        stride = self.units.stride
        lines = Conditions.of(
            SUM, first, second, np.cos(angles) / stride[first], np.sin(angles) / stride[second]
        )
        east, north = ((way(angles) * list(_RADII)).reshape(-1, 1) for way in (np.cos, np.sin))
        spread = 1 / jnp.sqrt(pace[u] * pace[v])
        centre = costly[u] + east * spread * stride[u], costly[v] + north * spread * stride[v]
        regions, log_prior = self.weighed(
            Conditions.of(INSIDE, u, v, 1 / stride[u], 1 / stride[v], *centre)
        )
        by_size = np.tile(np.repeat(list(_RADII.values()), len(u)), _ANGLES)
        by_pace = -(
            jnp.tile(jnp.minimum(jnp.maximum(pace[u], pace[v]), 10) / _PLACE_PACE, len(east)) ** 2
        )
        small = Candidates(regions, log_prior + by_size + by_pace)
        return Candidates.joined(self.weighed(plain), self.weighed(lines), small)

    def weighed(self, conditions: Conditions) -> Candidates:
        first, second = (self.chances[x.astype(int)] for x in conditions[1:3])
        second *= conditions.first != conditions.second
        chance = self.kinds[_kind(conditions)] * first * jnp.where(conditions.b != 0, second, 1)
        # A sum has several signs and slopes to choose among.
        choices = jnp.where(conditions.form == SUM, jnp.where(conditions.b != 0, _ANGLES, 2), 1)
        return Candidates(conditions, _log(chance / choices) - self._doubt(conditions))

    @property
    def _pace(self) -> Array:
        return jnp.where(self.chances > 0, self.units.stride / self.units.spread, jnp.inf)

    @property
    def _places(self) -> tuple[Array, Array]:
        """Each pair of the slowest quantities."""
        slowest = jnp.argsort(self._pace)[:_SLOWEST]
        first, second = np.triu_indices(len(slowest), 1)
        return slowest[first], slowest[second]

    def _doubt(self, conditions: Conditions) -> Array:
        first, second = (self.patchy[x.astype(int)] for x in conditions[1:3])
        is_patch = (first * second > 0) & (conditions.form == INSIDE)
        return jnp.maximum(first, second) * ~is_patch

    def nearby(self, candidates: Candidates, costly: Array, size: Array) -> Candidates:
        """Slanted lines turned, and regions moved, by up to `size`. Others are left as they are."""
        old = candidates.conditions
        east, north = size * np.mgrid[-1:1:5j, -1:1:5j].reshape(2, -1, 1)
        stride_u, stride_v = (self.units.stride[x.astype(int)] for x in old[1:3])
        turn = (_kind(old) == _SLANT) * (5 * east + north) / 6
        a, b = old.a * stride_u, old.b * stride_v
        reach = (old.form == INSIDE) * -old.value(costly)
        moved = Conditions.of(
            *old[:3],
            jnp.where(turn == 0, old.a, (a * jnp.cos(turn) - b * jnp.sin(turn)) / stride_u),
            jnp.where(turn == 0, old.b, (a * jnp.sin(turn) + b * jnp.cos(turn)) / stride_v),
            old.centre_u + reach * east * stride_u,
            old.centre_v + reach * north * stride_v,
        )
        return Candidates(moved, jnp.tile(candidates.log_prior, len(east)))


def race(conditions: Conditions) -> Array:
    """Its number among the `RACES`: of regions, of lines of either slant, or of the rest."""
    kind = _kind(conditions)
    return jnp.select([kind == _REGION, kind == _SLANT], [1, 2 + (conditions.b > 0)], 0)


def _kind(conditions: Conditions) -> Array:
    """The index in `_KINDS`."""
    single, is_sum = conditions.b == 0, conditions.form == SUM
    slanted = is_sum & (abs(conditions.a) != abs(conditions.b))
    cases = [single & is_sum, single, slanted, conditions.form == INSIDE]
    return jnp.select(cases, [_BOUND, _BAND, _SLANT, _REGION], _PAIR)


def _log(chance: Array) -> Array:
    return jnp.where(chance > 0, jnp.log(jnp.maximum(chance, 1e-30)), IMPOSSIBLE)
