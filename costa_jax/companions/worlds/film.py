"""Filming an episode in any world that can draw itself."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from PIL import Image

from costa_jax.companions.worlds.world import World
from costa_jax.report.film import FRAME_SECONDS, write_film


def film(world: World, act: Callable[[Array, int], Any], task: int, key: Array, out: Path) -> None:
    """`act(obs, time)` takes a batch of one."""
    stride, tasks = max(round(FRAME_SECONDS / world.step_seconds), 1), jnp.array([task])

    def frames() -> Iterator[Image.Image]:
        state, obs = _reset(world, key[None], tasks)
        for time in range(world.spec.horizon):
            if time % stride == 0:
                yield world.draw(state)
            state, obs, done = _step(world, state, act(obs, time), tasks)
            if done:
                break
        yield world.draw(state)

    write_film(out, frames(), stride * world.step_seconds)


@functools.partial(jax.jit, static_argnums=0)
def _reset(world: World, keys: Array, tasks: Array) -> tuple[Any, Array]:
    state = world.reset(keys, tasks)
    return state, world.observe(state)


@functools.partial(jax.jit, static_argnums=0)
def _step(world: World, state: Any, action: Array, tasks: Array) -> tuple[Any, Array, Array]:
    state, outcome = world.step(state, action, tasks, jnp.ones(1, bool))
    stopped = outcome.truncated is not None and outcome.truncated[0]
    return state, world.observe(state), outcome.terminated[0] | stopped
