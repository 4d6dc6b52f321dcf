"""When each update runs."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, Self

import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from costa_jax.config.plugins import STAGES
from costa_jax.config.schema import Config, GrowingStageConfig, SupervisedStageConfig
from costa_jax.train.stage import Stage

_USUAL_ROWS = 200_000


class Window(NamedTuple):
    start: int
    steps: int

    @property
    def stop(self) -> int:
        return self.start + self.steps

    def overlap(self, start: ArrayLike, stop: ArrayLike) -> Array:
        """How many of the window's steps lie in [start, stop)."""
        return jnp.clip(stop, self.start, self.stop) - jnp.clip(start, self.start, self.stop)


class Phase(struct.PyTreeNode):
    """Steps in which the same stages run. It starts where the one before stops."""

    stop: int
    stages: tuple[str, ...] = struct.field(pytree_node=False)


class Schedule(struct.PyTreeNode):
    windows: dict[str, Window]  # By stage.

    @classmethod
    def of(cls, stages: Mapping[str, Stage], rows: int) -> Self:
        """A stage starts once those that it needs have ended, unless its settings say when.

        A stage that the policy does not need runs beside it. `rows` is the longest dataset's
        length.
        """
        windows: dict[str, Window] = {}

        def place(name: str, earliest: int | None) -> Window:
            if name not in windows:
                stage = stages[name]
                ends = [place(need, earliest).stop for need in stage.needs if need in stages]
                given = getattr(stage.config, "start", None) if earliest is None else None
                start = max([earliest or 0, *ends]) if given is None else given
                steps = stage.steps(rows)
                windows[name] = Window(start if steps else 0, steps)
            return windows[name]

        policy = place("policy", None)
        return cls({name: place(name, policy.start) for name in in_order(stages)})

    @property
    def total_steps(self) -> int:
        return max(window.stop for window in self.windows.values())

    @property
    def stages(self) -> tuple[str, ...]:
        return self.stages_between(0, self.total_steps)

    @property
    def phases(self) -> list[Phase]:
        edges = sorted({0, *(edge for x in self.windows.values() for edge in (x.start, x.stop))})
        return [Phase(stop, self.stages_between(start, stop)) for start, stop in pairwise(edges)]

    def stages_between(self, start: int, stop: int) -> tuple[str, ...]:
        """The stages that run in some step from `start` up to `stop`."""
        windows = self.windows.items()
        return in_order(name for name, x in windows if max(start, x.start) < min(stop, x.stop))


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sort stage names, with the built-in ones first. JAX does not keep a dictionary's order."""
    places = {name: place for place, name in enumerate(STAGES.built_in)}
    return tuple(sorted(names, key=lambda name: (places.get(name, len(places)), name)))


def steps_or_epochs(config: SupervisedStageConfig, rows: int) -> int:
    return config.steps or config.epochs * math.ceil(rows / config.batch_size)


def grown(config: Config, rows: int) -> Config:
    """The config with its step counts for a longest dataset of `rows` rows, and its share."""
    stages, share = {}, config.steps_share or 1
    for name in ("cvae", "cost_model", "context", "policy", "planner"):
        stage = getattr(config, name)
        steps = stage.steps
        if isinstance(stage, GrowingStageConfig):
            steps = round(min(max(rows / _USUAL_ROWS, 1), stage.most_growth) * steps)
            stage = replace(stage, most_growth=1.0)
        elif isinstance(stage, SupervisedStageConfig) and share != 1:
            steps = steps_or_epochs(stage, rows)
        stages[name] = replace(stage, steps=math.ceil(share * steps))
    return replace(config, steps_share=None, **stages)
