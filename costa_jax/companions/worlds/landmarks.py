"""A point that must reach one of three landmarks. Each task should ignore the other two."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.envs_mjx.env import Env, Marks, Outcome, Spec
from costa_jax.trees import where_rows

LANDMARKS = "landmarks"
_COUNT = 3
_HORIZON = 50
_SPEED = 0.1
_NEAR = 0.15


class _State(NamedTuple):
    position: Array  # [row, 2]
    landmarks: Array  # [row, landmark, 2]
    time: Array


class LandmarkEnv(Env):
    """A step earns minus the distance to the task's landmark. Success is to end near it."""

    tells = frozenset({"success"})

    def __init__(self, horizon: int | None) -> None:
        self.spec = Spec(LANDMARKS, horizon or _HORIZON, (2 + 2 * _COUNT,), 2, tasks=_COUNT)

    def reset(self, keys: Array, tasks: Array) -> _State:
        points = jax.vmap(lambda key: jax.random.uniform(key, (1 + _COUNT, 2), minval=-1))(keys)
        return _State(points[:, 0], points[:, 1:], jnp.zeros(len(keys), int))

    def observe(self, state: _State) -> Array:
        offsets = state.landmarks - state.position[:, None]
        return jnp.concatenate([state.position, offsets.reshape(len(offsets), -1)], axis=1)

    def step(
        self, state: _State, action: Array, tasks: Array, active: Array
    ) -> tuple[_State, Outcome]:
        position = jnp.clip(state.position + _SPEED * jnp.clip(action, -1, 1), -1, 1)
        state = where_rows(active, _State(position, state.landmarks, state.time + 1), state)
        goal = state.landmarks[jnp.arange(len(tasks)), tasks]
        distance = jnp.linalg.norm(goal - position, axis=1)
        success = active & (state.time == self.spec.horizon) & (distance <= _NEAR)
        marks = Marks(success, state.position, active.astype(int))
        never = jnp.zeros_like(active)
        return state, Outcome(-distance * active, never.astype(float), never, never, extras=marks)
