"""Filming an episode in any environment that can draw itself."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from jax import Array

from costa_jax.envs_mjx.env import Env
from costa_jax.envs_mjx.episodes import stepwise
from costa_jax.report.film import FRAME_SECONDS, every, write_film


def film(env: Env, act: Callable[[Array, int], Any], task: int, key: Array, out: Path) -> None:
    """`act(obs, time)` takes a batch of one."""
    stride = max(round(FRAME_SECONDS / env.step_seconds), 1)
    moments = stepwise(env, lambda obs, time, _: act(obs, time), env.tasks([task]), key[None])
    frames = every(stride, moments, lambda state, *_: env.draw(state))
    write_film(out, frames, stride * env.step_seconds)
