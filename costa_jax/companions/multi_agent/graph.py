"""The deep implicit coordination graph (Li et al., 2021), and its encoder."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.config.schema import Widths
from costa_jax.nets.mlp import Mlp, Net, uniform

_ACTIVATIONS = {"tanh": nn.tanh, "relu": nn.relu, "elu": nn.elu, "identity": lambda x: x}
_WEIGHTS = {
    "xavier": nn.initializers.xavier_uniform(),
    "orthogonal": nn.initializers.orthogonal(),
    "lecun": nn.initializers.lecun_normal(),
    "he": nn.initializers.he_uniform(),
}


class Encoder(Net):
    config: TeamConfig
    hidden: Widths

    @nn.compact
    def __call__(self, x: Array) -> Array:
        config = self.config

        def layer(width: int, activation: str, weights: str, bias: float) -> Mlp:
            start = (_WEIGHTS[weights], nn.initializers.constant(bias))
            return Mlp((width,), activation=_ACTIVATIONS[activation], start=start)

        hidden = config.hidden_nonlinearity, config.hidden_weights, config.hidden_bias
        output = config.output_nonlinearity, config.output_weights, config.output_bias
        for width in self.hidden:
            x = nn.LayerNorm()(x) if config.layer_normalization else x
            x = layer(width, *hidden)(x)
        return layer(config.embedding, *output)(x)


class CoordinationGraph(Net):
    """From [..., agent, obs] to Z [..., agent, embedding] and M [..., agent, agent]."""

    config: TeamConfig

    @nn.compact
    def __call__(self, obs: Array) -> tuple[Array, Array]:
        config = self.config
        size = self.config.embedding
        start = uniform(size**-0.5)
        x = own = nn.tanh(Encoder(config, config.graph_hidden, name="encoder")(obs))
        attention = self._attend(own)
        for index in range(config.gcn_layers):
            layer = nn.Dense(
                size, config.gcn_bias, kernel_init=start, bias_init=start, name=f"gcn_{index}"
            )
            x = nn.tanh(layer(attention @ x))
        return own + x if config.residual else x, attention

    def _attend(self, x: Array) -> Array:
        *batch, agents, size = x.shape
        start = uniform(size**-0.5)
        shape = (*batch, agents, agents)
        match self.config.attention:
            case "identity":
                return jnp.broadcast_to(jnp.eye(agents), shape)
            case "uniform":
                return jnp.full(shape, 1 / agents)
            case "diff":
                gaps = jnp.abs(x[..., None, :] - x[..., None, :, :])
                return nn.softmax(nn.tanh(gaps @ self.param("attention", start, (size,))))
            case "general":
                return nn.softmax(x @ self.param("attention", start, (size, size)) @ x.mT)
        return nn.softmax(x @ x.mT)
