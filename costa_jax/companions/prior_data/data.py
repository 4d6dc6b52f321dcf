"""Pooling the task's data with the prior data."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from costa_jax.companions.demonstrations import Space, read_demonstrations
from costa_jax.companions.prior_data.config import CogConfig
from costa_jax.datasets.fields import Expected
from costa_jax.datasets.transition import Transition, concatenate
from costa_jax.envs_mjx.env import Spec
from costa_jax.errors import InputError


class Sources(NamedTuple):
    task: list[Path]
    prior: list[Path]
    allow_pickle: bool

    def notes(self) -> dict[str, Any]:
        paths = {"task_data": self.task, "prior_data": self.prior}
        return {name: [str(path.resolve()) for path in paths[name]] for name in paths}


def pool(
    sources: Sources, config: CogConfig, spec: Spec | None, labels: tuple[str, ...]
) -> tuple[Transition, Space]:
    """Prior steps get a reward of 0, or the task's lowest if that is less."""
    if not sources.task:
        raise InputError("give at least one dataset of the task")
    expected = Expected(
        labels=labels, needs_episodes=False, takes_pictures=True, obs_key=config.obs_key
    )
    space = None if spec is None else Space.of(spec)
    task, space = read_demonstrations(sources.task, expected, space, sources.allow_pickle)
    unlabelled = expected._replace(labels=())
    prior, _ = read_demonstrations(sources.prior, unlabelled, space, sources.allow_pickle)
    lowest = min(0, *(steps.reward.min() for steps in task))
    steps = concatenate(task + [x._replace(reward=np.full_like(x.reward, lowest)) for x in prior])
    if config.positive_reward:
        check_shift(steps, "the data")
    return steps, space


def check_shift(steps: Transition, source: str) -> None:
    rewards = np.asarray(steps.reward)
    if len(odd := rewards[(rewards != 0) & (rewards != 1)]):
        raise InputError(f"positive_reward takes rewards of 0 and 1, but {source} has {odd[0]:g}")
    if np.any(steps.terminated):
        raise InputError(f"positive_reward would punish ending early, and {source} has terminals")
