"""The settings of a transfer."""

import dataclasses
from dataclasses import dataclass
from typing import ClassVar, Literal

from costa_jax.config.companion import CompanionConfig
from costa_jax.config.schema import MOST_AT_ONCE, CollectConfig, setting
from costa_jax.errors import InputError

_RESIDUAL_STD = 0.1


@dataclass(frozen=True)
class TransferConfig(CompanionConfig):
    kind: ClassVar = "transfer"
    free: ClassVar = ("episodes",)

    task: int = setting(0, "the task to learn; held-out tasks follow the training tasks")
    start: Literal["adapted", "nothing"] = setting(
        "adapted", "the run's adapted policy, or for comparison no policy at all"
    )
    steps: int = setting(300_000, "steps to learn for, counting each episode at full length", low=1)
    episodes_per_iteration: int = setting(16, "episodes between updates", low=1, high=MOST_AT_ONCE)
    initial_std: float | None = setting(
        None, f"exploration; unset, {_RESIDUAL_STD}, or from nothing the collector's", low=1e-3
    )
    learning_rate: float | None = setting(None, "PPO's first rate; unset, the collector's")
    episodes: int = setting(100, "evaluation episodes", low=1, high=MOST_AT_ONCE)

    def check(self) -> None:
        for name in ("horizon", "env_options"):
            if getattr(self, name) != getattr(TransferConfig, name):
                raise InputError(f"a transfer runs in the run's own environment; leave out {name}")

    def learner(self, collector: CollectConfig) -> CollectConfig:
        """The run's collector, made to mind the cost, and without any lead."""
        std = _RESIDUAL_STD if self.start == "adapted" else collector.initial_std
        rate = collector.learning_rate if self.learning_rate is None else self.learning_rate
        return dataclasses.replace(
            collector,
            algo="ppo_lagrangian",
            lead_share=0.0,
            steps=self.steps,
            episodes_per_iteration=self.episodes_per_iteration,
            initial_std=self.initial_std or std,
            learning_rate=rate,
        )
