"""When each update runs."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from costa_jax.config.schema import Config, StageConfig, SupervisedStageConfig

_USUAL_ROWS = 200_000


class Window(NamedTuple):
    start: int
    steps: int

    @property
    def stop(self) -> int:
        return self.start + self.steps

    def overlap(self, start: ArrayLike, stop: ArrayLike) -> Array:
        """How many of its steps lie from `start` up to `stop`."""
        return jnp.clip(stop, self.start, self.stop) - jnp.clip(start, self.start, self.stop)


class Phase(struct.PyTreeNode):
    """Steps in which the same stages run. It starts where the one before stops."""

    stop: int
    stages: tuple[str, ...] = struct.field(pytree_node=False)


class Schedule(NamedTuple):
    cvae: Window
    cost_model: Window
    context: Window
    policy: Window
    steering: Window
    reward_model: Window

    @property
    def total_steps(self) -> int:
        return max(window.stop for window in self)

    @property
    def stages(self) -> tuple[str, ...]:
        return self.stages_between(0, self.total_steps)

    @property
    def phases(self) -> list[Phase]:
        edges = sorted({0, *(edge for window in self for edge in (window.start, window.stop))})
        return [Phase(stop, self.stages_between(start, stop)) for start, stop in pairwise(edges)]

    def stages_between(self, start: int, stop: int) -> tuple[str, ...]:
        """The stages that run in some step from `start` up to `stop`."""
        return tuple(
            stage
            for stage, window in self._asdict().items()
            if max(start, window.start) < min(stop, window.stop)
        )


def grown(config: Config, rows: int) -> Config:
    """With the steps that are taken where the longest dataset has so many rows."""
    stages = {}
    for name in ("context", "policy"):
        stage = getattr(config, name)
        growth = min(max(rows / _USUAL_ROWS, 1), stage.most_growth)
        stages[name] = replace(stage, steps=round(growth * stage.steps), most_growth=1.0)
    return replace(config, **stages)


def make_schedule(
    config: Config, rows: int, trains_cvae: bool = True, steers: bool = False, pays: bool = False
) -> Schedule:
    """Unless told when, a stage starts once those that it reads have ended.

    A stage that the method has no use for gets no steps. `rows` is the length of the longest
    dataset, which turns epochs into steps.
    """

    def window(stage: StageConfig, *needs: Window) -> Window:
        steps = stage.steps
        if isinstance(stage, SupervisedStageConfig) and not steps:
            steps = stage.epochs * math.ceil(rows / stage.batch_size)
        ready = max((need.stop for need in needs), default=0)
        return Window(ready if stage.start is None else stage.start, steps)

    unused = Window(0, 0)
    cvae = window(config.cvae) if trains_cvae else unused
    cost_model = window(config.cost_model) if config.method == "costa" else unused
    pretrained = config.context.encoder not in ("gaussian", "none")
    context = window(config.context, cost_model) if pretrained else unused
    policy = window(config.policy, cvae, context)
    steering = policy if steers else unused
    return Schedule(cvae, cost_model, context, policy, steering, cost_model if pays else unused)
