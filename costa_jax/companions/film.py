"""Filming an episode in any environment that can draw itself."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from PIL import Image

from costa_jax.envs_mjx.env import Env, Tasks
from costa_jax.report.film import FRAME_SECONDS, write_film


def film(env: Env, act: Callable[[Array, int], Any], task: int, key: Array, out: Path) -> None:
    """`act(obs, time)` takes a batch of one."""
    stride = max(round(FRAME_SECONDS / env.step_seconds), 1)
    tasks = env.tasks([task])

    def frames() -> Iterator[Image.Image]:
        state, obs = _reset(env, key[None], tasks)
        for time in range(env.spec.horizon):
            if time % stride == 0:
                yield env.draw(state)
            state, obs, done = _step(env, state, act(obs, time), tasks)
            if done:
                break
        yield env.draw(state)

    write_film(out, frames(), stride * env.step_seconds)


@functools.partial(jax.jit, static_argnums=0)
def _reset(env: Env, keys: Array, tasks: Tasks) -> tuple[Any, Array]:
    state = env.reset(keys, tasks)
    return state, env.observe(state)


@functools.partial(jax.jit, static_argnums=0)
def _step(env: Env, state: Any, action: Array, tasks: Tasks) -> tuple[Any, Array, Array]:
    state, outcome = env.step(state, action, tasks, jnp.ones(1, bool))
    stopped = outcome.truncated is not None and outcome.truncated[0]
    return state, env.observe(state), outcome.terminated[0] | stopped
