"""COG's settings."""

from dataclasses import dataclass
from typing import Literal

from costa_jax.companions.config import OneEnvConfig
from costa_jax.companions.worlds import DRAWER
from costa_jax.config.schema import MOST_AT_ONCE, MOST_ROWS, MOST_WIDTH, Widths, setting

Stage = Literal["train", "finetune", "clone"]
Backup = Literal["deterministic", "entropy", "max"]
Replay = Literal["pooled", "online", "balanced"]
# What a trained policy depends on, what only fine-tuning reads, and what only critics do.
OF_POLICY = (
    *("preset", "networks", "hidden", "channels", "layer_norm", "standardize"),
    *("positive_reward", "average_rate"),
)
OF_FINETUNING = ("replay", "online_episodes", "buffer_episodes")
OF_CRITICS = (
    *("critic_lr", "discount", "target_rate", "backup", "initial_alpha", "target_entropy"),
    *("min_q_weight", "min_q_version", "min_q_temperature", "min_q_samples"),
    *("lagrange", "lagrange_threshold", "cloning_updates", "cloning_weight"),
    *("positive_reward", "layer_norm"),
)


@dataclass(frozen=True)
class CogConfig(OneEnvConfig):
    kind = "prior-data"
    free = ("epochs", "eval_episodes", "eval_actions", "keep_every", "video")

    networks: Literal["published", "plain"] = setting("published", "plain has --hidden's widths")
    hidden: Widths = setting((256, 256), "widths of the plain networks", low=1, high=MOST_WIDTH)
    channels: int = setting(16, "of each convolution, for pictures", low=1, high=MOST_WIDTH)
    layer_norm: bool = setting(False, "normalise the critics' hidden layers, which bounds values")
    standardize: bool = setting(False, "standardise vector observations")
    epochs: int = setting(3000, "epochs in all, each with an evaluation", low=1)
    updates_per_epoch: int = setting(1000, "updates between evaluations", low=1)
    batch_size: int = setting(256, "transitions per update", low=1, high=MOST_ROWS)
    policy_lr: float = setting(1e-4, "Adam's rate for the actor and the temperature")
    critic_lr: float = setting(3e-4, "Adam's rate for the critics and the Lagrange multiplier")
    discount: float = setting(0.99, "discount of the reward", high=1)
    target_rate: float = setting(0.005, "how fast the target critics follow", high=1)
    backup: Backup = setting("deterministic", "entropy adds it; max takes the best of 10 actions")
    initial_alpha: float = setting(1.0, "the temperature's first value", low=1e-9)
    target_entropy: float | None = setting(None, "unset, minus the action size", low=-1e9)
    min_q_weight: float = setting(1.0, "weight of the conservative term")
    min_q_version: int = setting(3, "3 corrects for the proposals' densities", low=2, high=3)
    min_q_temperature: float = setting(1.0, "of the term's soft maximum", low=1e-6)
    min_q_samples: int = setting(
        1, "actions proposed by each of three sources", low=1, high=MOST_ROWS
    )
    lagrange: bool = setting(False, "learn a multiplier that holds the term at the threshold")
    lagrange_threshold: float = setting(5.0, "that threshold", low=-1e9)
    cloning_updates: int = setting(10_000, "first updates, in which the actor copies the data")
    cloning_weight: float = setting(0.0, "weight of copying the data, after those updates")
    average_rate: float = setting(
        1.0, "how fast the weights that act follow the actor's", low=1e-9, high=1
    )
    positive_reward: bool = setting(False, "shift rewards of 0 and 1 to 4 and 10")
    replay: Replay = setting("pooled", "draw from all data, the new alone, or half from each")
    online_episodes: int = setting(
        10, "episodes collected at first, and in each epoch", low=1, high=MOST_AT_ONCE
    )
    buffer_episodes: int = setting(5000, "room for collected episodes", low=1)
    eval_episodes: int = setting(5, "episodes per evaluation", low=1, high=MOST_AT_ONCE)
    eval_actions: Literal["auto", "mean", "sampled"] = setting("auto", "auto samples a clone's")
    keep_every: int = setting(10, "keep the checkpoint of every Nth epoch; 0 keeps none")
    video: bool = setting(False, "film an episode at each of those epochs, and at the last")

    def further_tables(self) -> tuple[str, ...]:
        return (f"{self.preset}-drawer",) * (self.env == DRAWER)
