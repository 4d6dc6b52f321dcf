"""DICG's settings."""

from dataclasses import dataclass
from typing import Literal

from costa_jax.companions.config import refuse
from costa_jax.config.companion import CompanionConfig
from costa_jax.config.loading import ENVIRONMENT_NAMES
from costa_jax.config.schema import MOST_AT_ONCE, MOST_ROWS, MOST_WIDTH, Widths, setting

PREDATOR_PREY = "predator-prey"
TRAFFIC_JUNCTION = "traffic-junction"
PLACE_SETTINGS = ("env", "task", "backend")
Method = Literal["dicg-ce", "dicg-de", "decentralised", "centralised"]
Attention = Literal["general", "dot", "diff", "identity", "uniform"]
Activation = Literal["tanh", "relu", "elu", "identity"]
Weights = Literal["xavier", "orthogonal", "lecun", "he"]
Entropy = Literal["regularized", "max", "no_entropy"]


@dataclass(frozen=True)
class TeamConfig(CompanionConfig):
    kind = "multi-agent"
    free = ("steps", "eval_every", "eval_episodes")

    env: str = setting(
        PREDATOR_PREY, "predator-prey, traffic-junction, one of our robots, or a PettingZoo module"
    )
    task: int = setting(0, "which of a robot's tasks")
    grid: int = setting(10, "predator-prey: cells along a side", low=2, high=1000)
    predators: int = setting(8, "predator-prey: the number of agents", low=1, high=1000)
    prey: int = setting(8, "predator-prey: the number of prey", low=1, high=1000)
    penalty: float = setting(-1.0, "predator-prey: reward for a lone attempt", low=-1e9, high=0)
    step_reward: float = setting(-0.1, "predator-prey: reward for any step", low=-1e9)
    capture_reward: float = setting(10.0, "predator-prey: reward for a capture")
    other_agent_visible: bool = setting(True, "predator-prey: predators see one another")
    difficulty: Literal["easy", "medium", "hard"] = setting("medium", "traffic-junction: its size")

    method: Method = setting("dicg-ce", "dicg-ce attends in the policy, and dicg-de in the critic")
    lstm: bool = setting(False, "give the policy a memory")
    distribution: Literal["auto", "categorical", "gaussian"] = setting("auto", "of the actions")
    hidden: Widths = setting(
        (128, 64, 32), "widths of a policy without an LSTM", low=1, high=MOST_WIDTH
    )
    encoder_hidden: Widths = setting(
        (64, 64), "widths before an LSTM, without DICG", low=1, high=MOST_WIDTH
    )
    embedding: int = setting(64, "size of an encoded observation", low=1, high=MOST_WIDTH)
    lstm_hidden: int = setting(64, "size of the LSTM's state", low=1, high=MOST_WIDTH)
    state_include_actions: bool = setting(False, "show an LSTM policy its previous action")
    initial_std: float = setting(1.0, "a Gaussian's first deviation", low=1e-6)
    share_std: bool = setting(False, "one deviation for all of a Gaussian's dimensions")
    hidden_nonlinearity: Activation = setting("tanh", "encoder: of the hidden layers")
    output_nonlinearity: Activation = setting("identity", "encoder: of the output; DICG adds tanh")
    hidden_weights: Weights = setting("xavier", "encoder: the hidden layers' first weights")
    output_weights: Weights = setting("xavier", "encoder: the output's first weights")
    hidden_bias: float = setting(0.0, "encoder: the hidden layers' first bias", low=-1e9)
    output_bias: float = setting(0.0, "encoder: the output's first bias", low=-1e9)
    layer_normalization: bool = setting(False, "encoder: normalise each hidden layer's input")
    standardize: bool = setting(False, "standardise observations by their running moments")

    graph_hidden: Widths = setting((128,), "DICG: widths of its encoder", low=1, high=MOST_WIDTH)
    attention: Attention = setting("general", "DICG: how agents score one another")
    gcn_layers: int = setting(2, "DICG: graph convolutions", low=1, high=1000)
    gcn_bias: bool = setting(True, "DICG: give them a bias")
    residual: bool = setting(True, "DICG: add each agent's own encoding to the result")
    critic: Literal["auto", "mlp", "dicg"] = setting("auto", "auto is dicg for dicg-de alone")
    critic_hidden: Widths = setting(
        (64, 64, 64), "widths of the MLP critic", low=1, high=MOST_WIDTH
    )
    aggregator: Literal["sum", "direct"] = setting("sum", "how the DICG critic joins the agents")

    steps: int = setting(7_500_000, "environment steps in all", low=1)
    agent_steps: int = setting(60_000, "steps times agents per iteration", low=1, high=MOST_ROWS)
    refill: bool = setting(True, "follow an episode that ends early with another, not with padding")
    epochs: int = setting(10, "passes over each iteration's steps", low=1)
    minibatches: int = setting(3, "updates per pass", low=1)
    learning_rate: float = setting(3e-4, "Adam's rate, for both networks")
    discount: float = setting(0.99, "discount of the reward", high=1)
    gae_lambda: float = setting(0.97, "trace decay of the advantage estimates", high=1)
    clip: float = setting(0.2, "the clip on the joint probability ratio")
    max_gradient_norm: float = setting(7.0, "limit of the policy's gradient", low=1e-9)
    center_adv: Literal["batch", "episode", "none"] = setting("batch", "standardise advantages by")
    positive_adv: bool = setting(False, "then subtract the least advantage")
    entropy_method: Entropy = setting("regularized", "max adds it to the reward, not to the loss")
    entropy_weight: float = setting(0.1, "weight of the agents' mean entropy")
    softplus_entropy: bool = setting(False, "pass the entropy through softplus")
    lagrangian: bool = setting(False, "aim the cost below the limit, as the collectors do")
    cost_target: float = setting(0.1, "mean episode cost to aim at, as a share of the limit")
    proportional_gain: float = setting(0.5, "multiplier per cost limit of excess")
    integral_gain: float = setting(0.05, "multiplier added per cost limit of excess and iteration")
    eval_every: int = setting(10, "iterations per greedy evaluation and line of metrics", low=1)
    eval_episodes: int = setting(100, "episodes per evaluation", low=1, high=MOST_AT_ONCE)

    def further_tables(self) -> tuple[str, ...]:
        table = "robots" if self.env in ENVIRONMENT_NAMES else self.env
        has_own = table in ("robots", TRAFFIC_JUNCTION) and self.preset != "smoke"
        return (table, f"{self.preset}-{table}") * has_own

    def imports(self) -> dict[str, str]:
        ours = self.env in (PREDATOR_PREY, TRAFFIC_JUNCTION, *ENVIRONMENT_NAMES)
        return {} if ours or self.env.startswith("pettingzoo.") else {"env": self.env}

    def check(self) -> None:
        refuse(
            {
                "entropy_method max needs --center-adv none": (
                    self.entropy_method == "max" and self.center_adv != "none"
                ),
                "state_include_actions needs --lstm": self.state_include_actions and not self.lstm,
                "dicg-de is the DICG critic; for the MLP one, use --method decentralised": (
                    self.method == "dicg-de" and self.critic == "mlp"
                ),
            }
        )
