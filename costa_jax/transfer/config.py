"""The settings of a transfer."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from costa_jax.config.companion import CompanionConfig
from costa_jax.config.schema import MOST_AT_ONCE, setting
from costa_jax.errors import InputError

_ROUNDS = 3


@dataclass(frozen=True)
class TransferConfig(CompanionConfig):
    kind: ClassVar = "transfer"
    format_version: ClassVar = 2
    free: ClassVar = ("episodes",)

    task: int = setting(0, "the task to learn; held-out tasks follow the training tasks")
    start: Literal["adapted", "nothing"] = setting(
        "adapted", "the run's models, or for comparison untrained ones"
    )
    trials: int = setting(8, "adaptations to begin with, side by side", low=1, high=1024)
    steps: int = setting(300_000, "steps to learn from, which tests may add to", low=1)
    episodes_per_iteration: int | None = setting(
        None,
        "the least episodes between trainings; unset, a third of all",
        low=1,
        high=MOST_AT_ONCE,
    )
    initial_std: float | None = setting(
        None, "the noise on actions that explore; unset, 0.1", low=1e-3
    )
    learning_rate: float | None = setting(None, "the policy's first rate; unset, the run's")
    episodes: int = setting(100, "evaluation episodes", low=1, high=MOST_AT_ONCE)

    def check(self) -> None:
        for name in ("horizon", "env_options"):
            if getattr(self, name) != getattr(TransferConfig, name):
                raise InputError(f"a transfer runs in the run's own environment; leave out {name}")

    def episodes_each(self, horizon: int) -> int:
        return self.episodes_per_iteration or math.ceil(self.steps / horizon / _ROUNDS)
