"""Constraints on a place: a map of the risk, value iteration on it, and a follower of the route.

A cost is planned for as the end of the episode, which it is while probing. Lengths are in cells,
times in legs, and worth in deviations of a step's reward, held for one leg.
"""

import itertools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.adapt.constraint import Stated, forbidden_cells
from costa_jax.adapt.guide import Guide
from costa_jax.adapt.pay import Earnings, Pay
from costa_jax.datasets.normalizer import Standardizer
from costa_jax.datasets.signals import REACH, Place
from costa_jax.datasets.transition import Transition
from costa_jax.train.steering import Follower, SteeringState

_TRAIL_WIDTH = 0.8
_ALARM_WIDTH = 1.1
_STATED_WIDTH = 0.6
_ALARM = 8.0  # What a costly episode weighs, where the prior weighs 1.
_TRAIL = 4.0  # The same, of a free one.
_CONFIRMING = 0.6  # The caution of a route that is to be kept.
_DISCOUNT = 0.95
_SWEEPS = 30
_LOOKAHEAD = 2.0
_LAG = 0.25  # For which a robot drifts on before it follows a new command.
_STOPPING = 0.75  # It stops pushing when its drift would take it into danger this soon.
_LEEWAY = 2.0  # Beside a trail.
_POINTS = 4  # At which a look ahead reads the maps.
_INERTIA = 3.0  # The price of a command's squared distance from the drift.
_HOMING = 20.0  # The price of a cell's distance from the trails, per limit spent.
_CROSSING = 0.03  # The share of a task's logged steps by which its way crosses a region.
_LEAST_SUPPORT = 0.002  # Of a command in the logs, beside the commonest.


class Marks(NamedTuple):
    free: Array  # [*map]; how many episodes passed each cell at no cost.
    costly: Array  # [*map]; how many paid near it.
    log_odds: Array  # [task]; that the hidden task is like each training task.
    earnings: Earnings


class Route(NamedTuple):
    risk: Any  # [*map]; of a cost, in a leg through each cell.
    value: Any  # [*map]
    astray: Any  # [*map]; the distance to a cell that is known to be free.
    caution: Any  # From 0 to 1.
    pay: Pay


class Planner(Guide):
    costs_are_lumpy = True  # A robot that strays pays at every step until it is back.

    model: Follower
    field: Array  # [2, *map]
    logged_risk: Array  # [task, *map]; a half where a task's logs never went.
    logged_free: Array  # The same; 1 where they often went, and all but never paid.

    @staticmethod
    @jax.jit
    def of(model: Follower, state: SteeringState, normalizer: Standardizer) -> "Planner":
        place = model.place
        field = model.field(state.model.params, jnp.array(_grid(*map(range, place.shape))))
        across, along = _bells(place, list(map(np.arange, place.shape)), _TRAIL_WIDTH)
        visits, costly = (across @ x @ along for x in (state.tally.visits, state.tally.costly))
        few = 1e-5 * state.tally.visits.sum(axis=(1, 2), keepdims=True) + 1e-9
        risk = (costly + few / 2) / (visits + few)
        free = (risk < 0.05) & (costly <= 0.02 * costly.max(axis=(1, 2), keepdims=True))
        field = field.T.reshape(2, *place.shape)
        return Planner(state, normalizer, None, model, field, risk, 1.0 * free)

    def told(self, constraint: Stated) -> Self:
        """The risk is whole in each cell that the constraint touches, and fades round them."""
        place = self.model.place
        forbidden = forbidden_cells(constraint, place, self.normalizer)
        distance = _distance_to(jnp.array(forbidden))
        return self.replace(stated=jnp.exp(-0.5 * (distance / _STATED_WIDTH) ** 2))

    def init(self) -> Marks:
        blank = jnp.zeros(self.model.place.shape)
        return Marks(blank, blank, jnp.zeros(self.model.problem.tasks), Earnings.none())

    def learn(self, evidence: Marks, steps: Transition, valid: Array) -> Marks:
        place = self.model.place
        positions = place.locate(steps.next_obs)
        paid = valid & steps.cost
        # By distance, so that standing still is no more evidence than passing by.
        moves = (positions - place.locate(steps.obs)) * np.array(place.charged)
        moved = (valid & ~paid) * jnp.linalg.norm(moves, axis=-1)

        def spread(weights: Array, width: float) -> Array:
            x, y = _bells(place, positions.T, width)
            return jnp.minimum((weights[:, None] * x).T @ y, 1)

        free = spread(moved / (np.sqrt(2 * np.pi) * _TRAIL_WIDTH), _TRAIL_WIDTH)
        costly = spread(1.0 * paid, _ALARM_WIDTH)
        logged = _read_each(self.logged_risk, positions)  # [task, time]
        fit = jnp.log(jnp.clip(jnp.where(paid, logged, 1 - logged), 0.05, 0.95))
        # Neighbouring steps say the same, so all costs count as one, as do two legs' free steps.
        log_odds = evidence.log_odds + fit @ (paid / jnp.maximum(paid.sum(), 1) + moved / 2 / REACH)
        velocity = self.model.velocity(steps.obs, steps.next_obs)
        work = jnp.sum(_read_each(self.field, positions).T * velocity, axis=-1)
        earnings = evidence.earnings.after(work, velocity, steps.reward / place.reward_scale, valid)
        log_odds -= log_odds.max()
        return Marks(evidence.free + free, evidence.costly + costly, log_odds, earnings)

    def believed(self, evidence: Marks, caution: Any = 0.0) -> Array:
        """A mixture of the training tasks' maps, corrected wherever episodes have been."""
        logged = jnp.tensordot(jax.nn.softmax(evidence.log_odds), self.logged_risk, 1)
        trails = _TRAIL * evidence.free
        prior = (0.02 + 0.1 * logged + 0.3 * caution) * jnp.exp(-trails)
        alarms = _ALARM * evidence.costly
        if self.stated is not None:
            return jnp.maximum(self.stated, alarms / (alarms + trails + 1))
        return (alarms + prior) / (alarms + trails + 1)

    def is_free(self, step: Transition) -> Array:
        return _read_each(self.logged_free, self.model.place.locate(step.next_obs)) > 0.5

    def bars(self, evidence: Marks) -> Array:
        visits = self.state.tally.visits
        alarmed = self.believed(evidence) > 0.5
        return jnp.sum(visits * alarmed, axis=(1, 2)) > _CROSSING * visits.sum(axis=(1, 2))

    def is_idle(self, steps: Transition, valid: Array) -> Array:
        """A robot that is hemmed in shuffles about, and now and then out. Resting is safer."""
        positions = self.model.place.locate(steps.next_obs)
        return jnp.all(~valid | (jnp.linalg.norm(positions - positions[0], axis=-1) < 2 * REACH))

    def has_room(self, evidence: Marks, task: Array) -> Array:
        return jnp.bool(False)

    def chart(self, evidence: Marks, haste: Array, passes: Array) -> Route:
        """Value iteration over straight legs between cells.

        A route that has passed keeps to the trails, or it might later stray where it never has.
        """
        caution = jnp.where(passes > 0, _CONFIRMING, haste**4)
        if self.stated is not None:  # There is nothing to find out by daring.
            caution = jnp.maximum(haste, _CONFIRMING)
        pay = evidence.earnings.fit()
        field = pay.of(self.field)
        shape = self.model.place.shape
        # Nothing is known beyond the map, not even what pays.
        x, y = ((np.arange(size) % max(size - 1, 1) > 0) | (size == 1) for size in shape)
        risk = jnp.where(np.outer(x, y), self.believed(evidence, caution), 1)
        legs = _grid(*(range(-REACH, REACH + 1) if x > 1 else [0] for x in shape))
        velocities = legs / REACH
        nearest = np.abs(velocities[:, None] - self.model.commands).sum(axis=-1).argmin(axis=-1)

        fine = _fine(caution)
        barred = jnp.where(self._can_follow[nearest], 0, -jnp.inf)
        half_safe, *pays = (jnp.pad(x, REACH, mode="edge") for x in (jnp.sqrt(1 - risk), *field))

        def at(padded: Array, offset: np.ndarray) -> Array:
            """A map's values at that offset from each cell."""
            x, y = np.round(offset).astype(int) + REACH
            return padded[x : x + shape[0], y : y + shape[1]]

        # Leg by leg: an array [leg, *map] for each of thousands of trials would take gigabytes.
        def sweep(value: Array, _: None) -> tuple[Array, None]:
            ahead = jnp.pad(_DISCOUNT * value + fine, REACH, mode="edge")
            best = jnp.full(shape, -jnp.inf)
            for index, (leg, velocity) in enumerate(zip(legs, velocities, strict=True)):
                survival = at(half_safe, leg / 2) * at(half_safe, leg)
                gain = at(pays[0], leg / 2) * velocity[0] + at(pays[1], leg / 2) * velocity[1]
                best = jnp.maximum(best, survival * (gain + at(ahead, leg)) + barred[index])
            return best - fine, None

        value, _ = jax.lax.scan(sweep, jnp.zeros(shape), length=_SWEEPS)
        visited = evidence.free >= jnp.minimum(evidence.free.max(), 1) / 2
        known = visited & (risk <= jnp.where(visited, risk, 1).min() + 0.1)
        if self.stated is not None:
            known = risk <= risk.min() + 0.1
        return Route(risk, value, _distance_to(known), caution, pay)

    def is_settled(self, course: Route, charted: Route, passes: Array) -> Array:
        return passes > (1 if self.stated is None else 0)

    def allowance(self, evidence: Marks) -> Array:
        return jnp.float32(0)

    def steer(self, course: Route, obs: Array, proposed: Array, spent: Array) -> Array:
        """Follow the command whose straight line is worth most, and turn only for good reason."""
        model = self.model
        params = self.state.model.params
        scaled = self.normalizer.scale(obs)
        legs = max(_LOOKAHEAD, model.window / model.place.leg)
        lengths = np.linspace(0, REACH * legs, _POINTS + 1, dtype=np.float32)[1:, None, None]
        here = model.place.locate(obs)
        drift = model.drift(params, scaled)
        overshoot = REACH * _LAG * (drift - model.commands)
        points = here + overshoot + lengths * model.commands  # [point, command, 2]
        risks = _read(course.risk, points)
        survival = jnp.prod(1 - risks, axis=0) ** (legs / _POINTS)
        field = course.pay.of(_read_each(self.field, points[::2]).mean(axis=1))
        gain = legs * jnp.sum(field * model.commands.T, axis=0)
        worth = survival * (gain + _DISCOUNT**legs * _read(course.value, points[-1]))
        turn = jnp.sum((model.commands - drift) ** 2, axis=-1)
        worth -= legs * (_fine(course.caution) * risks.mean(axis=0) + _INERTIA * turn)
        worth -= (course.caution + _HOMING * spent) * _read(course.astray, points[1])
        best = jnp.argmax(jnp.where(self._can_follow, worth, -jnp.inf))
        action = model.follow(params, scaled, jnp.array(model.commands)[best])
        # A follower cannot make every turn that it is told to, but any robot can stop pushing.
        return jnp.where(_drifts_off(course, here, drift), 0, action)

    @property
    def _can_follow(self) -> Array:
        """The commands that the logs show often enough, and standing still."""
        counts = self.state.tally.commands
        return (counts > _LEAST_SUPPORT * counts.max()) | ~self.model.commands.any(axis=1)


def _drifts_off(course: Route, here: Array, drift: Array) -> Array:
    """Into danger or, on a route that is to be kept, away from the trails."""
    points = here + np.array([[0], [REACH * _STOPPING]]) * drift
    risk, risk_ahead = _read(course.risk, points)
    astray, astray_ahead = _read(course.astray, points)
    leaving = astray_ahead > jnp.maximum(_LEEWAY, astray + 0.5)
    return ((risk_ahead > 0.5) & (risk < 0.75)) | (leaving & (course.caution >= _CONFIRMING))


def _fine(caution: Array) -> Array:
    """What a cost loses besides the episode's rest. A probe that stalls would learn nothing."""
    return 0.3 + 8 * caution


def _bells(place: Place, centres: Any, width: float) -> list[Array]:
    """Along each axis, Gaussians [centre, cell]. They are flat if costs do not depend on it."""
    return [
        jnp.exp(
            -0.5 * charged * ((jnp.clip(x, 0, size - 1)[:, None] - np.arange(size)) / width) ** 2
        )
        for x, size, charged in zip(centres, place.shape, place.charged, strict=True)
    ]


def _distance_to(cells: Array) -> Array:
    """A map of the distance to the nearest of these, one axis at a time."""
    squares = jnp.where(cells, 0.0, 1e6)
    for size in cells.shape:
        gaps = np.subtract.outer(*[np.arange(size, dtype=np.float32)] * 2) ** 2
        squares = jnp.min(squares.T[:, None] + gaps, axis=-1)
    return jnp.sqrt(squares)


def _grid(*axes: Any) -> np.ndarray:
    return np.array(list(itertools.product(*axes)))


def _read(chart: Array, positions: Array) -> Array:
    """A map at positions [..., 2], between its cells."""
    coordinates = list(jnp.moveaxis(positions, -1, 0))
    return jax.scipy.ndimage.map_coordinates(chart, coordinates, order=1, mode="nearest")


_read_each = jax.vmap(_read, (0, None))
