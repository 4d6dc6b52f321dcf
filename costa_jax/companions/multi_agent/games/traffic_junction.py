"""Cars on fixed routes, each of which moves or waits. An episode succeeds if none ever meet.

Sukhbaatar, Szlam and Fergus, "Learning Multiagent Communication with Backpropagation", 2016, at the
sizes of Li et al., "Deep Implicit Coordination Graphs", 2021.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.companions.multi_agent.games.roads import Roads, one_way_crossing, two_way_grid
from costa_jax.companions.multi_agent.games.view import TeamEnv, TeamSpec, View
from costa_jax.envs_mjx.env import Marks, Outcome
from costa_jax.errors import InputError
from costa_jax.trees import where_rows

TRAFFIC_JUNCTION = "traffic-junction"
MOVE, WAIT = range(2)
_DELAY_REWARD = -0.01
_CRASH_REWARD = -10.0
_WINDOW = np.argwhere(np.ones((3, 3))) - 1


class Level(NamedTuple):
    roads: Roads
    cars: int
    horizon: int
    arrival: float  # The chance at each entry and step.


LEVELS = {
    "easy": Level(one_way_crossing(9), 5, 20, 0.3),
    "medium": Level(two_way_grid(14, [6]), 10, 40, 0.2),
    "hard": Level(two_way_grid(18, [4, 12]), 20, 60, 0.05),
}


class Traffic(NamedTuple):
    """Arrays are [car], but the last three."""

    present: Array
    route: Array
    place: Array  # Along its route.
    age: Array
    action: Array  # The last one; -1 on arrival.
    crashed: Array  # At any step so far.
    time: Array
    key: Array  # The data of the key from which the next arrivals are drawn.


@dataclass(frozen=True)
class TrafficJunction(TeamEnv):
    """A step's cost is the number of cars that share a cell."""

    difficulty: str = "medium"
    horizon: int | None = None

    tells = frozenset({"cost", "success"})

    def __post_init__(self) -> None:
        if not isinstance(self.difficulty, str) or self.difficulty not in LEVELS:
            raise InputError(f"unknown difficulty {self.difficulty!r}; choose {', '.join(LEVELS)}")
        roads, cars, horizon, _ = self.level
        obs_size = 2 + len(roads.routes) + len(_WINDOW) * (len(roads.cells) + 1)
        spec = TeamSpec(
            TRAFFIC_JUNCTION, self.horizon or horizon, (obs_size,), 2, True, agents=cars
        )
        object.__setattr__(self, "spec", spec)

    @property
    def level(self) -> Level:
        return LEVELS[self.difficulty]

    def reset(self, keys: Array, tasks: Array) -> Traffic:
        none = jnp.zeros((len(keys), self.level.cars), int)
        first = none[:, 0]
        data = jax.random.key_data(keys)
        return Traffic(none > 0, none, none, none, none - 1, first > 0, first, data)

    def observe(self, state: Traffic) -> View:
        return self.spec.view(jax.vmap(self._see)(state))._replace(present=state.present)

    def reseed(self, state: Traffic, keys: Array) -> Traffic:
        return state._replace(key=jax.random.key_data(keys))

    def step(
        self, state: Traffic, action: Array, tasks: Array, active: Array
    ) -> tuple[Traffic, Outcome]:
        after, reward, crashes = jax.vmap(self.advance)(state, action, jax.vmap(self._draw)(state))
        success = active & (after.time == self.spec.horizon) & ~after.crashed
        marks = Marks(success, jnp.zeros((len(active), 2)), active.astype(int))
        never = jnp.zeros_like(active)
        outcome = Outcome(reward * active, 1.0 * crashes * active, never, never, extras=marks)
        return where_rows(active, after, state), outcome

    def advance(
        self, traffic: Traffic, actions: Array, arrivals: Array
    ) -> tuple[Traffic, Array, Array]:
        """One step, its reward and its crashes. `arrivals` [entry] are routes, or -1 for no car."""
        place = traffic.place + (actions == MOVE)
        stays = traffic.present & (place < jnp.array(self.level.roads.lengths)[traffic.route])
        # The k-th arrival takes the k-th free agent, and any beyond those are turned away.
        comes = arrivals >= 0
        takes = ~stays[:, None] & comes & (jnp.cumsum(~stays)[:, None] == jnp.cumsum(comes))
        traffic = traffic._replace(
            present=stays | takes.any(axis=1),
            route=jnp.where(stays, traffic.route, jnp.sum(takes * arrivals, axis=1)),
            place=stays * place,
            age=stays * (traffic.age + 1),
            action=jnp.where(stays, actions, -1),
            time=traffic.time + 1,
        )
        crashes = jnp.sum(traffic.present & (self._counts(traffic)[self.cells(traffic)] > 1))
        reward = (_DELAY_REWARD * traffic.age.sum() + _CRASH_REWARD * crashes) / self.level.cars
        return traffic._replace(crashed=traffic.crashed | (crashes > 0)), reward, crashes

    def cells(self, traffic: Traffic) -> Array:
        """Each car's road cell, by its number."""
        return jnp.array(self.level.roads.routes)[traffic.route, traffic.place]

    def _counts(self, traffic: Traffic) -> Array:
        """Of the cars on each road cell."""
        return traffic.present @ jax.nn.one_hot(self.cells(traffic), len(self.level.roads.cells))

    def _draw(self, traffic: Traffic) -> Array:
        roads = self.level.roads
        key = jax.random.fold_in(traffic.key, traffic.time)
        chance, choice = jax.random.uniform(key, (2, roads.entries))
        each = len(roads.routes) // roads.entries
        routes = each * np.arange(roads.entries) + (each * choice).astype(int)
        return jnp.where(chance < self.level.arrival, routes, -1)

    def _see(self, traffic: Traffic) -> Array:
        roads = self.level.roads
        around = jax.nn.one_hot(jnp.array(self._around)[self.cells(traffic)], len(roads.cells))
        window = jnp.concatenate([around, around @ self._counts(traffic)[:, None]], axis=-1)
        parts = [
            jax.nn.one_hot(traffic.action, 2),
            jax.nn.one_hot(traffic.route, len(roads.routes)),
            jax.lax.collapse(window, 1),
        ]
        # Bytes, since moving these long vectors about takes longer than multiplying them.
        return traffic.present[:, None] * jnp.concatenate(parts, axis=1, dtype=jnp.uint8)

    @functools.cached_property
    def _around(self) -> np.ndarray:
        """[road cell, 9]; the numbers of the cells in its window, or -1 off the road."""
        cells = self.level.roads.cells
        same = np.all(cells[:, None, None] + _WINDOW[:, None] == cells, axis=-1)
        return np.where(same.any(axis=-1), same.argmax(axis=-1), -1)
