"""Worlds by name. Equal requests get the same object, so that they share compiled code."""

import functools
import re
from typing import Any

from costa_jax.companions.config import CompanionConfig, OneWorldConfig, parse_options
from costa_jax.companions.worlds.gym import GymWorld
from costa_jax.companions.worlds.landmarks import LANDMARKS, LandmarkWorld
from costa_jax.companions.worlds.maze import MAZES, MazeWorld
from costa_jax.companions.worlds.robots import RobotWorld
from costa_jax.companions.worlds.world import World
from costa_jax.envs_mjx.environment import make_environment, resolve_backend
from costa_jax.envs_mjx.registry import SPECS
from costa_jax.errors import InputError


def make_world(
    name: str, config: CompanionConfig, obs_key: str | None = None, renders: bool = False
) -> World:
    # Through Gymnasium, ours would call JAX from within one of its own callbacks.
    name = re.sub(r"^(?:costa_jax:)?costa_jax/(.+)-v0$", r"\1", name)
    horizon, backend = config.horizon, resolve_backend(config.backend)
    if name not in (*SPECS, *MAZES, LANDMARKS):
        return shared(GymWorld, name, horizon, obs_key, config.env_options, renders)
    if parse_options(config.env_options):
        raise InputError(f"{name} takes no options; --env-options is for other libraries'")
    if name in SPECS:
        return shared(RobotWorld, make_environment(name, backend), horizon)
    if name in MAZES:
        return shared(MazeWorld, name, horizon, backend)
    return shared(LandmarkWorld, horizon)


def world_of(config: OneWorldConfig, renders: bool = False) -> World:
    if config.env is None:
        raise InputError("this needs an environment; give --env")
    world = make_world(config.env, config, config.obs_key, renders)
    world.spec.check_task(config.task)
    return world


@functools.cache
def shared(kind: Any, *arguments: object) -> Any:
    return kind(*arguments)
