"""The settings of a transfer."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from costa_jax.config.companion import CompanionConfig
from costa_jax.config.schema import MOST_AT_ONCE, CollectConfig, setting
from costa_jax.errors import InputError

# At a collector's rate, the first advantages, which are mostly noise, undo the frozen policy.
_GENTLE = {"initial_std": 0.1, "learning_rate": 3e-4, "entropy_weight": 0.0}
# A short trace trusts values that have learned nothing yet, and so prefers what pays at once.
_GENTLE |= {"discount": 0.99, "gae_lambda": 0.97}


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
        None, "exploration; unset, 0.1, or from nothing the collector's", low=1e-3
    )
    learning_rate: float | None = setting(
        None, "PPO's first rate; unset, 3e-4, or from nothing the collector's"
    )
    episodes: int = setting(100, "evaluation episodes", low=1, high=MOST_AT_ONCE)

    def check(self) -> None:
        for name in ("horizon", "env_options"):
            if getattr(self, name) != getattr(TransferConfig, name):
                raise InputError(f"a transfer runs in the run's own environment; leave out {name}")

    def learner(self, collector: CollectConfig) -> CollectConfig:
        """The run's collector, made to mind the cost, and without any lead."""
        own = ("steps", "episodes_per_iteration", "initial_std", "learning_rate")
        changes: dict[str, Any] = {"algo": "ppo_lagrangian", "lead_share": 0.0}
        changes |= _GENTLE if self.start == "adapted" else {}
        changes |= {name: value for name in own if (value := getattr(self, name)) is not None}
        return dataclasses.replace(collector, **changes)
