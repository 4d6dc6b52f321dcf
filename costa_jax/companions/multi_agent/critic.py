"""The team's value, from all agents' observations."""

import flax.linen as nn
from jax import Array, lax

from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.companions.multi_agent.graph import CoordinationGraph
from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import XAVIER, Mlp, Net

_GRAPH_HEAD = (64,)


class Critic(Net):
    """A Gaussian [..., 1] over the return, whose one deviation is learnt."""

    config: TeamConfig

    @nn.compact
    def __call__(self, obs: Array) -> tuple[Gaussian, Array | None]:
        config = self.config
        x = obs
        attention = None
        hidden = self.config.critic_hidden
        if config.critic == "dicg" or config.method == "dicg-de":
            x, attention = CoordinationGraph(config, name="graph")(obs)
            hidden = _GRAPH_HEAD
        if attention is None or config.aggregator == "direct":
            x = lax.collapse(x, -2)[..., None, :]
        value = Mlp(hidden, 1, nn.tanh, start=XAVIER, name="head")(x).sum(axis=-2)
        return Gaussian(value, self.param("log_std", nn.initializers.zeros, (1,))), attention
