"""A sequence's tasks, each with its world."""

import dataclasses
import json
from typing import NamedTuple

from costa_jax.companions.config import parse_options
from costa_jax.companions.continual import meta_world
from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.companions.continual.entries import META_WORLD, spell_out, split_entry
from costa_jax.companions.demonstrations import Space
from costa_jax.companions.worlds.gym import GymWorld
from costa_jax.companions.worlds.registry import make_world
from costa_jax.companions.worlds.world import World
from costa_jax.envs_mjx.registry import SPECS, register_environment


class Stop(NamedTuple):
    name: str
    world: World
    task: int  # The world's own number for it.


def make_sequence(config: ContinualConfig) -> list[Stop]:
    entries = [each for entry in config.tasks for each in spell_out(entry)]
    stops = [stop for entry in entries for stop in _stops(entry, config)]
    for stop in stops:
        stop.world.spec.require_vectors()
        stop.world.spec.require_continuous()
        Space.of(stops[0].world.spec).check(Space.of(stop.world.spec))
    return stops


def named_entry(entry: str) -> str:
    """A Python file is run when it is given, and a run stores only its environment's name."""
    name = split_entry(entry)[0]
    return register_environment(name) + entry.removeprefix(name) if name.endswith(".py") else entry


def _stops(entry: str, config: ContinualConfig) -> list[Stop]:
    """One of our environments without a task's number stands for its training tasks."""
    name, task, own = split_entry(entry)
    options = parse_options(config.env_options) | parse_options(own)
    if name.startswith(META_WORLD):
        name = meta_world.register(name.removeprefix(META_WORLD))
    world = make_world(name, dataclasses.replace(config, env_options=json.dumps(options)))
    spec = world.spec
    if task is not None:
        spec.check_task(task)
    if isinstance(world, GymWorld):
        return [Stop(entry, world, 0)]
    every = SPECS[spec.name].training_tasks if spec.name in SPECS else range(spec.tasks)
    return [Stop(f"{spec.name}:{x}", world, x) for x in (every if task is None else [task])]
