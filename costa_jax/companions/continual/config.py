"""The settings of continual learning."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from costa_jax.companions.config import names_module, refuse
from costa_jax.companions.continual.entries import spell_out, split_entry
from costa_jax.companions.worlds import META_WORLD
from costa_jax.config.companion import CompanionConfig
from costa_jax.config.loading import ENVIRONMENT_NAMES
from costa_jax.config.schema import MOST_AT_ONCE, MOST_ROWS, Widths, setting, widths

MethodName = Literal[
    "finetune", "l2", "ewc", "mas", "vcl", "packnet", "agem", "perfect-memory", "multitask"
]
_KEEPING_ALL = ("perfect-memory", "multitask")
_PENALISING = ("l2", "ewc", "mas", "vcl")
_CAN_PROTECT_CRITICS = ("l2", "ewc", "mas", "packnet")
_MOST_REPLAY = 1_000_000


@dataclass(frozen=True)
class ContinualConfig(CompanionConfig):
    kind = "continual"
    free = ("reference_returns",)

    tasks: tuple[str, ...] = setting(("landmarks",), "in order: ENV, ENV:K, ID:{JSON}, cw10, cw20")
    method: MethodName = setting("finetune", "how earlier tasks are kept; multitask has all")
    steps_per_task: int = setting(1_000_000, "environment steps on each task", low=1)
    log_every: int = setting(20_000, "steps per evaluation of every task", low=1)
    eval_episodes: int = setting(
        10, "sampled episodes per task, beside one of mean actions", low=1, high=MOST_AT_ONCE
    )
    reference_returns: tuple[float, ...] = setting((), "each task's return that scores 1", low=-1e9)
    cost_weight: float = setting(0.0, "learn from the reward less this times the cost")

    envs: int = setting(1, "episodes played side by side between updates", low=1, high=MOST_AT_ONCE)
    warmup_steps: int = setting(10_000, "each task's first steps, with uniform actions")
    agent_policy_exploration: bool = setting(False, "warm up in the first task alone")
    update_after: int = setting(1000, "steps of each task before its first update")
    updates_per_step: float = setting(1.0, "updates per environment step", low=1e-6)
    batch_size: int = setting(128, "transitions per update", low=1, high=MOST_ROWS)
    replay_size: int | None = setting(None, "unset, a million, or all if it is to keep all", low=1)
    buffer_type: Literal["auto", "fifo", "reservoir"] = setting("auto", "auto goes by the method")
    hidden: Widths = widths(256, 256, 256, 256)
    activation: Literal["lrelu", "tanh", "relu", "elu"] = setting("lrelu", "of the hidden layers")
    layer_norm: bool = setting(True, "the first layer is normalised, and has tanh")
    multihead: bool = setting(True, "an output layer for each task")
    hide_task_id: bool = setting(True, "keep the task's one-hot out of the networks' input")
    learning_rate: float = setting(1e-3, "Adam's rate for the actor, critics and temperature")
    discount: float = setting(0.99, "discount of the reward", high=1)
    target_rate: float = setting(0.005, "how fast the target critics follow", high=1)
    clipnorm: float | None = setting(None, "limit of each of the three gradients", low=1e-12)
    alpha: float = setting(math.e, "each task's first temperature", low=1e-12)
    tune_alpha: bool = setting(True, "without this, the temperature stays as it is")
    target_output_std: float = setting(0.089, "the deviation whose entropy is tuned for", low=1e-9)
    popart: bool = setting(False, "normalise each task's values by their running moments")
    popart_rate: float = setting(3e-4, "how fast those moments follow", low=1e-12, high=1)
    reset_buffer: bool | None = setting(None, "at a task's end; unset, except for perfect memory")
    reset_optimizer: bool = setting(True, "at a task's end")
    reset_critic: bool = setting(False, "at a task's end")

    reg_coef: float | None = setting(None, "L2, EWC, MAS, VCL: weight; unset, the method's own")
    regularize_critic: bool = setting(False, "L2, EWC, MAS, PackNet: protect the critics too")
    importance_samples: int = setting(
        2560, "EWC, MAS: transitions that weigh a task", low=1, high=MOST_ROWS
    )
    ewc_squashed_mean: bool = setting(False, "EWC: differentiate tanh of the mean, as published")
    vcl_first_task_kl: bool = setting(False, "VCL: pull the first task and each head to N(0, 1)")
    packnet_retrain_steps: int = setting(100_000, "PackNet: updates after pruning")
    episodic_mem_per_task: int = setting(10_000, "A-GEM: transitions kept of each task")
    episodic_batch_size: int = setting(
        128, "A-GEM: those in the reference gradient", high=MOST_ROWS
    )

    def further_tables(self) -> tuple[str, ...]:
        names = [split_entry(each)[0] for entry in self.tasks for each in spell_out(entry)]
        robots = any(name in ENVIRONMENT_NAMES for name in names)
        meta_world = any(name.startswith(META_WORLD) for name in names)
        return (
            *("robots", f"{self.preset}-robots") * robots,
            self.method,
            f"{self.preset}-{self.method}",
            *(f"{self.preset}-meta-world", f"{self.preset}-meta-world-{self.method}") * meta_world,
        )

    def imports(self) -> dict[str, str]:
        names = [split_entry(entry)[0] for entry in self.tasks]
        return {"tasks": " ".join(self.tasks)} if any(map(names_module, names)) else {}

    @property
    def label(self) -> str:
        return self.method + "-popart" * self.popart

    @property
    def together(self) -> bool:
        return self.method == "multitask"

    @property
    def turn(self) -> int:
        """The steps on a task before the next one follows."""
        return self.log_every if self.together else self.steps_per_task

    def place(self, step: Any, tasks: int) -> tuple[Any, Any]:
        """The task that is due at a step, and the steps that it has had."""
        turns, within = divmod(step, self.turn)
        return turns % tasks, turns // tasks * self.turn + within

    @property
    def keeps_buffer(self) -> bool:
        return self.method in _KEEPING_ALL if self.reset_buffer is None else not self.reset_buffer

    @property
    def reservoir(self) -> bool:
        auto = self.buffer_type == "auto" and self.method == "perfect-memory"
        return auto or self.buffer_type == "reservoir"

    def capacity(self, tasks: int) -> int:
        needed = self.steps_per_task * (tasks if self.keeps_buffer else 1)
        most = self.replay_size or (needed if self.method in _KEEPING_ALL else _MOST_REPLAY)
        return min(needed, most)

    def check(self) -> None:
        """Each of these would quietly turn a method, or a setting, into nothing."""
        method = self.method
        coefficient = self.reg_coef
        refuse(
            {
                f"a reg_coef of 0 switches {method} off; raise it, or use --method finetune": (
                    method in _PENALISING and not coefficient
                ),
                f"{method} has no reg_coef; choose --method {', '.join(_PENALISING)}": (
                    method not in _PENALISING and coefficient is not None
                ),
                f"{method} cannot regularize_critic; {', '.join(_CAN_PROTECT_CRITICS)} can": (
                    self.regularize_critic and method not in _CAN_PROTECT_CRITICS
                ),
                "reset_critic would wipe what regularize_critic protects; choose one": (
                    self.regularize_critic and self.reset_critic
                ),
                "agem needs an episodic_batch_size from 1 to episodic_mem_per_task": (
                    method == "agem"
                    and not 0 < self.episodic_batch_size <= self.episodic_mem_per_task
                ),
                "perfect-memory is a reservoir that is never reset; leave the buffer to it": (
                    method == "perfect-memory" and not (self.keeps_buffer and self.reservoir)
                ),
                "a reservoir that is reset keeps no earlier task; give --no-reset-buffer": (
                    self.reservoir and not self.keeps_buffer
                ),
                "multitask never leaves a task, so it resets nothing": (
                    self.together and (self.reset_critic or not self.keeps_buffer)
                ),
                "multitask changes task every log_every steps, which must divide steps_per_task": (
                    self.steps_per_task % self.turn
                ),
                "popart needs a head for each task; leave out --no-multihead": (
                    self.popart and not self.multihead
                ),
                "no update would be made; lower update_after, or raise steps_per_task": (
                    (self.steps_per_task - self.update_after) * self.updates_per_step < 1
                ),
            }
        )
