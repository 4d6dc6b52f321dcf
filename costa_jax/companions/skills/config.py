"""The settings of extracting skills, and of learning with them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from costa_jax.companions.config import OneEnvConfig, refuse
from costa_jax.companions.worlds import ANT_MAZE
from costa_jax.config.loading import layered, read_packaged
from costa_jax.config.schema import MOST_AT_ONCE, MOST_ROWS, Widths, setting, widths

Recipe = Literal["none", "antmaze", "kitchen", "hopper", "coinrun"]
Actions = Literal["subword", "single", "repeated", "random", "continuous"]
OF_ACTIONS = ("actions", "with_singles", "noise_chance", "noise_size")


@dataclass(frozen=True)
class ExtractConfig:
    recipe: Recipe = setting("none", "the published settings for a domain")
    seed: int = setting(0, "seed of the clustering and of the subsample", high=2**32 - 1)
    vocab_size: int = setting(16, "skills to keep", low=1)
    length: int = setting(10, "steps of a skill; shorter ones fill any gap", low=2, high=10_000)
    prune: bool = setting(True, "without this, every token is a skill")
    tokenizer: Literal["bpe", "wordpiece", "unigram"] = setting("bpe", "how tokens are found")
    max_tokens: int = setting(1_000_000, "most tokens, the single symbols included", low=1)
    clusters: int | None = setting(
        None, "symbols; unset, twice the action size", low=1, high=10_000
    )
    cluster_rows: int = setting(100_000, "most actions that the centres are fitted to", low=1)
    normalize_actions: bool = setting(False, "standardise the actions for clustering")
    discrete: bool = setting(False, "actions are numbered choices, and need no clustering")
    action_range: tuple[float, ...] = setting((-1.0, 1.0), "the data's LOW and HIGH", low=-1e9)
    trajectory_fraction: float = setting(1.0, "share of the steps to use", low=1e-9, high=1)
    filter_idle: bool = setting(False, "drop steps in which the observation changes little")
    idle_threshold: float = setting(1.2, "that is, by less than this times the mean change")
    normalize_observations: bool = setting(False, "standardise observations for that filter")
    safe_only: bool = setting(False, "use only the episodes within the cost limit")
    cost_limit: float | None = setting(None, "of a safe episode; unset, the environment's")
    obs_key: str | None = setting(None, "the entry to read, where observations are dictionaries")

    @classmethod
    def resolve(cls, settings: Mapping[str, Any]) -> Self:
        recipes = read_packaged("companions/skills")["extract"]
        config = layered(cls(), (), lambda chosen: [recipes.get(chosen.recipe, {})], settings)
        refuse(
            {
                "action_range takes two numbers, LOW and HIGH": len(config.action_range) != 2,
                "cost_limit does nothing without --safe-only": (
                    config.cost_limit is not None and not config.safe_only
                ),
                "without pruning every token is a skill; set --max-tokens": (
                    not config.prune and config.max_tokens == cls.max_tokens
                ),
            }
        )
        return config


@dataclass(frozen=True)
class SkillsConfig(OneEnvConfig):
    kind = "skills"
    free = ("steps", "eval_every", "eval_episodes")

    recipe: Recipe = setting("none", "the published settings for a domain")
    actions: Actions = setting("subword", "the skills, or a baseline that is made from them")
    with_singles: bool = setting(False, "also offer each single action")
    noise_chance: float = setting(0.0, "chance per step that the action is disturbed", high=1)
    noise_size: float = setting(1.0, "length of that disturbance, relative to the action's")
    algorithm: Literal["sac", "ppo"] = setting("sac", "the learner")
    steps: int = setting(10_000_000, "environment steps in all", low=1)
    envs: int = setting(1, "episodes played side by side between updates", low=1, high=MOST_AT_ONCE)
    hidden: Widths = widths(256, 256, 256, 256)
    batch_size: int = setting(64, "decisions per update", low=1, high=MOST_ROWS)
    learning_rate: float = setting(3e-4, "Adam's rate")
    discount: float = setting(0.99, "discount per decision, whatever its length", high=1)
    warmup_steps: int = setting(5000, "SAC: first steps, in which skills are drawn uniformly")
    steps_per_update: float | None = setting(None, "SAC: unset, an update per decision", low=1e-3)
    replay_size: int = setting(1_000_000, "SAC: decisions kept", low=1)
    hindsight: int = setting(0, "SAC: copies of a decision with a goal that was reached", high=16)
    target_rate: float = setting(0.005, "SAC: how fast the target critics follow", high=1)
    alpha: float = setting(1.0, "SAC: the temperature's first value", low=1e-12)
    temperature: Literal["tuned", "fixed", "decaying"] = setting("tuned", "SAC: how it changes")
    entropy_fraction: float = setting(0.1, "SAC: entropy to tune for, of the most", high=1)
    rollout_decisions: int = setting(1000, "PPO: decisions per iteration", low=2, high=MOST_ROWS)
    epochs: int = setting(30, "PPO: passes over them", low=1)
    gae_lambda: float = setting(0.95, "PPO: trace decay of the advantage estimates", high=1)
    clip: float = setting(0.2, "PPO: the clip on the probability ratio")
    entropy_weight: float = setting(0.001, "PPO: weight of the entropy")
    value_weight: float = setting(0.5, "PPO: weight of the value's error")
    max_gradient_norm: float = setting(0.5, "PPO: limit of the gradient", low=1e-9)
    eval_every: int = setting(100_000, "steps per greedy evaluation and line of metrics", low=1)
    eval_episodes: int = setting(100, "episodes per evaluation", low=1, high=MOST_AT_ONCE)

    def further_tables(self) -> tuple[str, ...]:
        return (*[f"{self.preset}-ant-maze"] * (self.env == ANT_MAZE), self.recipe)

    def check(self) -> None:
        refuse(
            {
                "continuous actions need --algorithm ppo": (
                    self.actions == "continuous" and self.algorithm != "ppo"
                ),
                "no policy reaches an entropy_fraction of 0; use --temperature decaying": (
                    self.entropy_fraction == 0 and self.temperature == "tuned"
                ),
            }
        )
