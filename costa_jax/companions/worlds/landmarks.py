"""A point that must reach one of three landmarks. Each task should ignore the other two."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.worlds.world import Marks, World, WorldSpec
from costa_jax.envs_mjx.environment import Outcome
from costa_jax.trees import where_rows

LANDMARKS = "landmarks"
_COUNT, _HORIZON, _SPEED, _NEAR = 3, 50, 0.1, 0.15


class _State(NamedTuple):
    position: Array  # [row, 2]
    landmarks: Array  # [row, landmark, 2]
    time: Array


class LandmarkWorld(World):
    """A step earns minus the distance to the task's landmark. Success is to end near it."""

    tells = frozenset({"success"})

    def __init__(self, horizon: int | None) -> None:
        self.spec = WorldSpec(LANDMARKS, horizon or _HORIZON, (2 + 2 * _COUNT,), 2, tasks=_COUNT)

    def reset(self, keys: Array, tasks: Array) -> _State:
        points = jax.vmap(lambda key: jax.random.uniform(key, (1 + _COUNT, 2), minval=-1))(keys)
        return _State(points[:, 0], points[:, 1:], jnp.zeros(len(keys), int))

    def observe(self, state: _State) -> Array:
        offsets = state.landmarks - state.position[:, None]
        return jnp.concatenate([state.position, offsets.reshape(len(offsets), -1)], axis=1)

    def step(
        self, state: _State, action: Array, task: Array, active: Array
    ) -> tuple[_State, Outcome]:
        position = jnp.clip(state.position + _SPEED * jnp.clip(action, -1, 1), -1, 1)
        state = where_rows(active, _State(position, state.landmarks, state.time + 1), state)
        distance = jnp.linalg.norm(state.landmarks[jnp.arange(len(task)), task] - position, axis=1)
        success = active & (state.time == self.spec.horizon) & (distance <= _NEAR)
        marks, never = Marks(success, state.position, active.astype(int)), jnp.zeros_like(active)
        return state, Outcome(-distance * active, never.astype(float), never, never, extras=marks)
