"""Other libraries' environments as the companions take them, by name. The pool steps them."""

import functools
import json
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax.envs_mjx.env import Goals, Marks, Outcome, Spec, Tasks
from costa_jax.envs_mjx.episodes import blank_obs
from costa_jax.simulators.flat import ABSENT, Flat, FlatGym
from costa_jax.simulators.gymnasium_spec import GymnasiumSpec
from costa_jax.simulators.processes import LONG_TIMEOUT, Workers
from costa_jax.simulators.simulator import Simulator, SimulatorEnv

_MOST_COPIES = 8
# They share their processes, since a sequence of tasks may have dozens of them.
_WORKERS = Workers(LONG_TIMEOUT)


class FlatEnv(SimulatorEnv):
    """Steps what `make` gives. Its state is that one's vector, which a subclass reads."""

    def __init__(self, name: str, make: Callable[..., Flat], renders: bool = False) -> None:
        simulator = Simulator(GymnasiumSpec(name, make, [{}]), workers=_WORKERS)
        super().__init__(simulator, renders=renders)
        self.at_once = _MOST_COPIES
        self.layout: dict[str, Any] = self._pool.facts["layout"]
        self.tells = frozenset()
        self._note(simulator.tried_step[:, : simulator.obs_size])

    def step(
        self, state: Array, action: Array, tasks: Tasks, active: Array
    ) -> tuple[Array, Outcome]:
        """Without costs of its own, a step's is NaN, since 0 would pass for safe."""
        if self.spec.discrete:
            action = 2 * action / max(self.spec.action_size - 1, 1) - 1
        state, outcome = super().step(state, action.reshape(len(active), -1), tasks, active)
        cost = jnp.where(active & (state[:, -1] == 0), jnp.nan, outcome.cost)
        return state, outcome._replace(cost=cost, extras=None)

    def _step_all(self, records: np.ndarray, inputs: np.ndarray) -> None:
        super()._step_all(records, inputs)
        self._note(records[inputs[:, 0] > 0, 1 : 1 + self.family.obs_size])

    def _note(self, vectors: np.ndarray) -> None:
        self.tells |= {"cost"} if vectors[:, -1].any() else set()


class GymEnv(FlatEnv):
    def __init__(
        self, name: str, horizon: int | None, obs_key: str | None, options: str, renders: bool
    ) -> None:
        make = functools.partial(FlatGym, name, horizon, obs_key, json.loads(options))
        super().__init__(name, make, renders)
        sizes = [self.layout[x] for x in ("obs_shape", "action_size", "discrete")]
        self.spec = Spec(name, self.spec.horizon, *sizes)
        if not self.spec.discrete:
            self.spec = self.spec._replace(bounds=self._bounds)
        if places := self.layout["goals"]:
            self.goals = Goals(places[0], places[1], self._goal_reward)

    def observe(self, state: Array) -> Array:
        blank = blank_obs(self.spec.obs_shape)
        return state[:, : blank.size].reshape(-1, *blank.shape).astype(blank.dtype)

    def step(
        self, state: Array, action: Array, tasks: Tasks, active: Array
    ) -> tuple[Array, Outcome]:
        state, outcome = super().step(state, action, tasks, active)
        place = active[:, None] * state[:, -3:-1]
        marks = Marks(active & (state[:, -4] > 0), place, active.astype(int))
        return state, outcome._replace(extras=marks)

    def _note(self, vectors: np.ndarray) -> None:
        super()._note(vectors)
        self.tells |= {"success"} if (vectors[:, -4] != ABSENT).any() else set()

    def _goal_reward(self, achieved: Array, desired: Array) -> Array:
        def pay(reward: np.ndarray, *goals: np.ndarray) -> None:
            rows = (x.reshape(reward.size, -1) for x in goals)
            reward.flat[:] = self._pool.ask_first("call", "goal_rewards", *rows)

        return self._host.fill(pay, jnp.zeros(achieved.shape[:-1]), achieved, desired)
