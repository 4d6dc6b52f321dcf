"""A sequence's tasks, each with its environment."""

import dataclasses
import json
from typing import NamedTuple

from costa_jax.companions.config import parse_options
from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.companions.continual.entries import spell_out, split_entry
from costa_jax.companions.demonstrations import Space
from costa_jax.companions.envs import named_env
from costa_jax.envs_mjx.env import Env
from costa_jax.simulators.gym import GymEnv
from costa_jax.simulators.registry import FAMILIES, register_environment


class Stop(NamedTuple):
    name: str
    env: Env
    task: int  # The environment's own number for it.


def make_sequence(config: ContinualConfig) -> list[Stop]:
    entries = [each for entry in config.tasks for each in spell_out(entry)]
    stops = [stop for entry in entries for stop in _stops(entry, config)]
    for stop in stops:
        stop.env.spec.require_vectors()
        stop.env.spec.require_continuous()
        Space.of(stops[0].env.spec).check(Space.of(stop.env.spec))
    return stops


def named_entry(entry: str) -> str:
    """A Python file is run when it is given, and a run stores only its environment's name."""
    name = split_entry(entry)[0]
    return register_environment(name) + entry.removeprefix(name) if name.endswith(".py") else entry


def _stops(entry: str, config: ContinualConfig) -> list[Stop]:
    """One of our environments without a task's number stands for its training tasks."""
    name, task, own = split_entry(entry)
    options = parse_options(config.env_options) | parse_options(own)
    env = named_env(name, dataclasses.replace(config, env_options=json.dumps(options)))
    spec = env.spec
    if task is not None:
        spec.check_task(task)
    if isinstance(env, GymEnv):
        return [Stop(entry, env, 0)]
    every = FAMILIES[spec.name].training_tasks if spec.name in FAMILIES else range(spec.tasks)
    return [Stop(f"{spec.name}:{x}", env, x) for x in (every if task is None else [task])]
