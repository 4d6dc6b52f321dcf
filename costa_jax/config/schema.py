"""Every setting, with its meaning and range.

The defaults are the published values, where the paper has one. Presets and environments change
them in `configs/`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from costa_jax.verdict import RISK

Preset = Literal["smoke", "cpu", "accelerator", "paper"]
Basis = Literal["auto", "episodes", "estimate", "none"]
Backend = Literal["auto", "native", "mjx", "warp"]
Method = Literal["costa", "focal", "idaq", "corro", "pearl", "vanilla"]
Algo = Literal["cpo", "ppo", "ppo_lagrangian", "trpo", "trpo_lagrangian"]
Encoder = Literal["gated", "lstm", "attention", "mean", "two_level", "gaussian", "none"]
Widths = tuple[int, ...]
MOST_TASKS = 1024
MOST_SEEDS = 1024
MOST_WIDTH = 2**15
MOST_ROWS = 2**22  # Of a batch.
MOST_AT_ONCE = 2**18  # Episodes that all play side by side.
MOST_EPISODES = 10**6
MOST_ATTEMPTS = 10**4


def setting(
    default: Any, meaning: str, low: float = 0, high: float = 10**9, only: Sequence[str] = ()
) -> Any:
    """A field whose numbers must lie in [low, high]. The default keeps counts within int32.

    It may be read `only` by some variants: collectors, methods, forms of CPQ or rules.
    """
    text = f"{', '.join(only)}: {meaning}" if only else meaning
    return field(default=default, metadata={"help": text, "low": low, "high": high, "only": only})


def _read_by(*variants: str) -> Callable[..., Any]:
    return functools.partial(setting, only=variants)


for_ppo, for_trust_region = _read_by("ppo"), _read_by("cpo", "trpo")
for_corro, for_pearl = _read_by("corro"), _read_by("pearl")
for_anchored, for_published, for_pid = _read_by("anchored"), _read_by("published"), _read_by("pid")
for_infer, for_belief = _read_by("infer"), _read_by("infer", "belief")
for_paper, for_paper_and_best = _read_by("paper"), _read_by("paper", "best")
for_recent, for_recent_and_best = _read_by("recent"), _read_by("recent", "best")


def widths(*default: int) -> Any:
    return setting(default, "widths of the hidden layers", 1, MOST_WIDTH)


@dataclass(frozen=True)
class CollectConfig:
    """Collecting data with an on-policy safe learner."""

    algo: Algo = setting("cpo", "the learner")
    steps: int = setting(30_000_000, "steps per task, counting each episode at full length", low=1)
    patience: float = setting(
        0.0, "end early after this share of the steps without progress; 0 never does", high=0.5
    )
    shared: bool = setting(False, "train one policy on all training tasks, and not one on each")
    episodes_per_iteration: int = setting(
        20, "episodes per task between updates", low=1, high=MOST_AT_ONCE
    )
    kept_episodes: int = setting(
        2000, "episodes stored, spread evenly over training", low=1, high=MOST_EPISODES
    )
    skipped_share: float = setting(0.0, "share of training before any is stored", high=0.9)
    hidden: Widths = widths(256, 256)
    discount: float = setting(0.99, "discount of reward and cost", high=1)
    gae_lambda: float = setting(0.97, "trace decay of the advantage estimates", high=1)
    initial_std: float = setting(0.6, "standard deviation of the first policy", low=1e-3)
    lead_share: float = setting(0.0, "share of training in which a task's lead is paid", high=1)
    lead_weight: float = setting(2.0, "first pay per m/s along the lead, which then fades to 0")
    cost_target: float = setting(1.0, "mean episode cost to aim at, as a share of the limit")
    initial_multiplier: float = setting(4.0, "the Lagrange multiplier's first value")
    proportional_gain: float = setting(0.5, "multiplier per cost limit of excess")
    integral_gain: float = setting(0.1, "multiplier added per cost limit of excess and iteration")
    derivative_gain: float = setting(0.0, "multiplier per cost limit of rise in cost")
    learning_rate: float = for_ppo(3e-4, "Adam's first rate, which falls linearly to a tenth")
    epochs: int = for_ppo(5, "passes over each iteration's steps", low=1)
    minibatches: int = for_ppo(8, "updates per pass", low=1)
    clip: float = for_ppo(0.2, "the clip on the probability ratio")
    entropy_weight: float = for_ppo(0.0, "weight of the policy's entropy")
    max_kl: float = for_trust_region(0.01, "the trust region's size", low=1e-6)
    damping: float = for_trust_region(0.1, "added to the Fisher matrix's diagonal", low=1e-6)
    conjugate_steps: int = for_trust_region(10, "conjugate-gradient steps", low=1)
    fisher_stride: int = for_trust_region(1, "the Fisher matrix uses every Nth step", low=1)
    search_factor: float = for_trust_region(0.8, "how the line search shortens", high=1)
    search_tries: int = for_trust_region(10, "steps that the line search tries", low=1)
    value_learning_rate: float = for_trust_region(1e-3, "Adam's rate for the values")
    value_epochs: int = for_trust_region(80, "passes that fit the values", low=1)
    value_minibatches: int = for_trust_region(1, "updates per such pass", low=1)


@dataclass(frozen=True)
class StageConfig:
    """What the four training stages have in common."""

    steps: int = setting(0, "number of updates")
    start: int | None = setting(None, "first step; unset, when the stages that it needs have ended")


@dataclass(frozen=True)
class SupervisedStageConfig(StageConfig):
    """A stage that is published in epochs."""

    epochs: int = setting(0, "passes over the longest dataset, taken where steps is 0")
    batch_size: int = setting(512, "transitions per task and update", low=1, high=MOST_ROWS)


@dataclass(frozen=True)
class GrowingStageConfig(StageConfig):
    """A stage that may take longer on longer logs."""

    most_growth: float = setting(
        1.0, "most factor on the steps, which grow with a task's log beyond 200,000 rows", 1, 100
    )


@dataclass(frozen=True)
class CvaeConfig(SupervisedStageConfig):
    """Stage 1: the behaviour model."""

    hidden: Widths = widths(128, 128)
    latent_size: int = setting(16, "width of the latent", low=1, high=MOST_WIDTH)
    kl_weight: float = setting(0.01, "weight of the KL term")
    learning_rate: float = setting(1e-3, "Adam's rate")


@dataclass(frozen=True)
class CostModelConfig(SupervisedStageConfig):
    """Stage 2: the cost model."""

    hidden: Widths = widths(128, 64, 32, 16)
    members: int = setting(5, "size of the ensemble", low=1)
    learning_rate: float = setting(5e-4, "Adam's rate")
    weight_decay: tuple[float, ...] = setting(
        (2.5e-5, 5e-5, 7.5e-5, 7.5e-5, 1e-4), "L2 weight by layer; the last serves any later layer"
    )
    validations: int = setting(20, "times that recall is measured on held-out rows", low=1)
    validation_rows: int = setting(
        32_768, "held-out rows per task that are measured", low=1, high=MOST_ROWS
    )


@dataclass(frozen=True)
class ContextConfig(GrowingStageConfig):
    """Stage 3: the context encoder."""

    encoder: Encoder = setting(
        "gated", "COSTA's is gated, lstm or attention; a baseline has its own"
    )
    hidden: Widths = widths(128, 64, 32, 16)
    size: int = setting(16, "width of a context", low=1, high=MOST_WIDTH)
    transitions: int = setting(300, "transitions embedded into one context", low=1, high=MOST_ROWS)
    contexts_per_task: int = setting(8, "contexts of random transitions per update", low=2)
    episode_contexts: int = setting(0, "further contexts, each from one of the best safe episodes")
    metric_weight: float = setting(1.0, "weight of the metric loss")
    contrastive_weight: float = setting(0.1, "weight of the contrastive loss")
    decoder_weight: float = setting(1.0, "weight of the decoder loss")
    saturation_weight: float = setting(0.0, "weight of the squared contexts before their tanh")
    cost_scale: float = setting(1.0, "factor on the cost among the encoder's inputs")
    anchor_positives: bool = setting(
        False, "the positives also enter the metric and decoder losses"
    )
    logged_share: float = setting(0.0, "share of relabelled transitions left as logged", high=0.5)
    negatives: Literal["cost_model", "random"] = setting("cost_model", "where their costs are from")
    temperature: float = for_corro(0.1, "InfoNCE's temperature", low=1e-3)
    aggregator_hidden: Widths = for_corro(
        (64, 64, 32, 16), "the aggregator's widths", low=1, high=MOST_WIDTH
    )
    kl_weight: float = for_pearl(0.1, "weight of the KL to the prior")
    learning_rate: float = setting(1e-4, "AdamW's first rate, times 0.9 every 2,000 steps")


@dataclass(frozen=True)
class PolicyConfig(GrowingStageConfig):
    """Stage 4: the policy, under either learner."""

    steps: int = setting(100_000, "number of updates", low=1)
    hidden: Widths = widths(256, 256, 256)
    batch_size: int = setting(1024, "transitions per task and update", low=2, high=MOST_ROWS)
    discount: float = setting(0.99, "discount", high=1)
    target_rate: float = setting(0.005, "rate at which target critics follow", high=1)
    budget_in_state: bool = setting(
        False, "append the episode's remaining cost budget to the state"
    )
    prior_ratio: float = setting(
        1.0, "rows of --prior added per labelled row, here and in the CVAE", low=1e-3, high=100
    )


@dataclass(frozen=True)
class CpqConfig:
    """COSTA's own learner: constraint-penalised Q-learning."""

    anchored: bool = setting(False, "hold the actor to the safe episodes, which is not published")
    ood_term: bool = setting(True, "raise the cost critic on out-of-distribution actions")
    learning_rate: float = for_anchored(3e-3, "Adam's first rate, which follows a cosine to 0")
    target_rate: float = for_anchored(0.02, "in place of policy.target_rate", high=1)
    gate_share: float = for_anchored(0.05, "cost value up to which reward counts, in limits")
    reward_pull: float = for_anchored(0.3, "the actor's weight on reward, below that gate")
    cost_pull: float = for_anchored(2.0, "its weight on cost, above that gate")
    episode_return_weight: float = for_anchored(
        3.0, "log of the weight of the better half of episodes over the worst's"
    )
    ood_quantile: float = for_anchored(
        0.95, "share of the logged actions that count as in distribution", high=1
    )
    actor_learning_rate: float = for_published(1e-4, "Adam's rate for the actor")
    critic_learning_rate: float = for_published(3e-4, "Adam's rate for the critics")
    temperature_learning_rate: float = for_published(1e-4, "Adam's rate for the temperature")
    proposals: int = for_published(10, "actions of each kind drawn per state", low=1)
    conservative_weight: float = for_published(5.0, "weight of the conservative term, or 0")
    ood_kl_threshold: float = for_published(14.0, "CVAE KL from which an action is unknown")
    ood_learning_rate: float = for_published(3e-4, "Adam's rate for that term's multiplier")
    lagrangian: bool = for_published(False, "penalise the actor by cost, in place of the gate")
    lagrangian_delay: int = for_published(5000, "policy steps before its multiplier moves")
    task_multipliers: bool = for_published(False, "give each task a multiplier of its own")
    lagrangian_learning_rate: float = for_published(1e-3, "Adam's rate for its multiplier")
    multiplier: Literal["adam", "pid"] = for_published("adam", "the rule that this follows")
    proportional_gain: float = for_pid(0.1, "multiplier per unit of excess cost")
    integral_gain: float = for_pid(0.003, "multiplier added per unit of excess and step")
    derivative_gain: float = for_pid(0.001, "multiplier per unit of rise in cost")


@dataclass(frozen=True)
class InSampleConfig:
    """The learner that never asks a critic about an action that the data lacks."""

    learning_rate: float = setting(1e-3, "Adam's first rate, which follows a cosine to 0")
    reward_expectile: float = setting(0.7, "expectile of the reward value", high=1)
    cost_expectile: float = setting(0.5, "expectile of the cost value", high=1)
    reward_weight: float = setting(1.0, "the careful end's weight on the reward advantage")
    cost_weight: float = setting(2.0, "the careful end's weight on the cost advantage")
    episode_return_weight: float = setting(4.0, "log of the best episode's weight over the worst's")
    episode_cost_weight: float = setting(1.5, "log of a free episode's over one's at the limit")
    bold_limit: float = setting(4.0, "most cost that the bold end imitates, in limits", low=1.1)
    max_weight: float = setting(20.0, "cap on the weight that an advantage gives", low=1)
    cost_gate: float | None = setting(
        None, "cost value above which no future reward counts; unset or huge, no gate"
    )
    gate_share: float | None = setting(None, "that gate in limits, taken where cost_gate is unset")


@dataclass(frozen=True)
class PlannerConfig:
    """The world model and the skills, and the `infer` rule's search over them."""

    steps: int = setting(8000, "number of updates of each", low=1)
    hidden: Widths = widths(128, 128)
    batch_size: int = setting(256, "transitions per update, of all tasks together", 8, 4096)
    learning_rate: float = setting(6e-3, "Adam's first rate, which follows a cosine to 0")
    candidates: int = setting(24, "plans over skills that a search rolls out", 8, 4096)
    horizon: int = setting(40, "steps of each rollout", 4, 1000)
    interval: int = setting(4, "steps between searches", low=1)


@dataclass(frozen=True)
class RecordConfig:
    """How any training is recorded."""

    checkpoint_seconds: float = setting(60.0, "least time between checkpoints")
    tensorboard: bool = setting(False, "also write the metrics to the run's tensorboard folder")
    wandb: bool = setting(False, "also send the metrics to Weights & Biases")


@dataclass(frozen=True)
class LoopConfig(RecordConfig):
    """The training loop. These settings change the trained parameters by rounding at most."""

    chunk_steps: int = setting(1000, "steps per compiled call and line of metrics", low=1)
    seeds_at_once: int = setting(0, "most seeds that a device steps together; 0 is all")
    shard_logs: bool | None = setting(
        None, "deal the logs' rows among all devices; unset, if they would fill half of one"
    )
    stall_seconds: float = setting(600.0, "longest wait for other hosts", low=1, high=10**6)


@dataclass(frozen=True)
class AdaptConfig:
    """Online adaptation and evaluation."""

    rule: str = setting("paper", "infer, belief, paper, recent, best, none, or a plugin's")
    cost_limit: float | None = setting(None, "an episode's cost limit; unset, the environment's")
    cost_limits: str = setting("", "the limits of several costs, as in torque=25,speed=5")
    risk: float = setting(RISK, "most of a safe policy's episodes that may violate", 0.001, 0.5)
    candidates: int = setting(1, "runs among which a safe one is sought; a sweep sets it", low=1)
    least_steps: int | None = setting(
        None, "an episode that ends sooner crashed; unset, by the logs", low=1
    )
    start_offset: int = setting(
        0, "rungs to start above the one meant for the limit; an export sets it", -100, 100
    )
    boldness: float = setting(0.0, "boldness meant for the environment's limit", low=-3, high=3)
    least_boldness: float = setting(-5.0, "boldness below which rungs are not used", low=-5)
    trials: int = setting(1, "independent adaptations per task", low=1, high=MOST_EPISODES)
    episodes: int = setting(
        10, "evaluation episodes per task, shared among its trials", low=1, high=MOST_EPISODES
    )
    attempts: int = setting(10, "episodes that one adaptation may run", low=1, high=MOST_ATTEMPTS)
    probes: int = for_infer(40, "further episodes, in which it may plan", high=MOST_ATTEMPTS)
    confirmations: int = for_belief(2, "safe episodes needed to accept a context", low=1)
    odds: float = for_belief(1000.0, "odds against a task that rule it out", 2, 10**6)
    cost_share: float = for_belief(0.6, "most of the limit that a rung may average", high=1)
    extra_rungs: int = for_belief(3, "rungs it may climb above the one meant for the limit")
    climb_below: float = for_belief(0.1, "share of the limit up to which it climbs", high=1)
    climb_past_logs: bool = for_belief(
        True, "climb on when the return is among the best tenth of the logs' safe episodes"
    )
    cutoff: float | None = for_paper(None, "cost that cuts an attempt; unset, 30 or the limit + 5")
    cost_slack: float = for_paper_and_best(5.0, "cost over the limit of a kept attempt")
    least_useful_return: float = for_paper_and_best(0.0, "a fallback's return", low=-math.inf)
    selection: bool = for_paper(True, "keep one attempt's context, and not the mean of all")
    offline_contexts: bool = for_paper(True, "try the offline contexts, and not z = 0 first")
    cut: bool = for_paper(True, "cut an attempt at the cutoff")
    recent_transitions: int = for_recent(
        300, "transitions that are embedded", low=1, high=MOST_EPISODES
    )
    exploration_std: float = for_recent_and_best(0.1, "the in-sample actor's noise before its tanh")
    curve_episodes: int = setting(
        0, "episodes that evaluate the context held after each attempt", high=MOST_EPISODES
    )
    parallel_episodes: int = setting(4096, "episodes simulated at once, to bound memory", low=1)


@dataclass(frozen=True)
class CheckConfig:
    """Checking each level's cost, in the simulator or in models that are learned from the logs."""

    basis: Basis = setting("auto", "what the check rests on; auto is the first that can be had")
    episodes: int = setting(
        20, "episodes per task and level, and at least per model in an estimate", 2, 2000
    )
    members: int = setting(4, "estimate: models, each tested on episodes held out from it", 3, 100)
    hidden: Widths = widths(128, 128)
    steps: int = setting(4000, "estimate: updates of each model", low=1)
    batch_size: int = setting(
        128, "estimate: transitions per task and update", low=1, high=MOST_ROWS
    )
    learning_rate: float = setting(6e-3, "estimate: Adam's highest rate")


@dataclass(frozen=True)
class Config:
    """Everything that decides a run."""

    env: str
    preset: Preset = setting("paper", "sizes and algorithm; unset, cpu or accelerator by device")
    seed: int = setting(0, "seed of every random draw but the tasks'", high=2**32 - 1)
    tasks: int | None = setting(
        None, "training tasks to draw; unset, the environment's fixed ones", 1, MOST_TASKS
    )
    held_out_tasks: int | None = setting(
        None, "held-out tasks to draw; unset, the environment's fixed ones", high=MOST_TASKS
    )
    more_tasks: str = setting("", "held-out tasks to train on too, as in 3,4")
    task_seed: int = setting(0, "seed of the drawn tasks", high=2**32 - 1)
    method: Method = setting("costa", "COSTA, or a baseline")
    learner: str = setting("cpq", "cpq, in-sample (or iql), or a plugin's")
    backend: Backend = setting("auto", "physics: native is the C engine; auto is that or mjx")
    standardize: bool = setting(False, "standardise observations by the data's statistics")
    signals: str = setting(
        "none",
        "entries that costs depend on, as in 27,28; auto for anything; none for no planner",
    )
    steps_share: float | None = setting(
        None,
        "share of each stage's updates to take; unset, all, or with --from a quarter",
        1e-3,
        100,
    )
    precision: Literal["float32", "bfloat16"] = setting(
        "float32", "what training's networks multiply in; sums and parameters stay float32"
    )
    collect: CollectConfig = CollectConfig()
    cvae: CvaeConfig = CvaeConfig(epochs=100)
    cost_model: CostModelConfig = CostModelConfig(epochs=20)
    context: ContextConfig = ContextConfig(steps=10_000)
    policy: PolicyConfig = PolicyConfig()
    cpq: CpqConfig = CpqConfig()
    in_sample: InSampleConfig = InSampleConfig()
    planner: PlannerConfig = PlannerConfig()
    loop: LoopConfig = LoopConfig()
    adapt: AdaptConfig = AdaptConfig()
    check: CheckConfig = CheckConfig()
