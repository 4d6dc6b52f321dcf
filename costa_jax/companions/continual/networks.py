"""A trunk that all tasks share, and a head for each."""

import functools
from collections.abc import Callable, Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.nets.mlp import XAVIER, Linear, Mlp, Net

# Flat, so that a method can choose among them by name, such as "actor:norm:scale".
Weights = dict[str, Array]
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "lrelu": functools.partial(nn.leaky_relu, negative_slope=0.2),
    "tanh": nn.tanh,
    "relu": nn.relu,
    "elu": nn.elu,
}


class MultiHead(Net):
    config: ContinualConfig
    tasks: int
    size: int

    @nn.compact
    def __call__(self, task: Array, *inputs: Array) -> Array:
        """Each row's own task picks its head."""
        config = self.config
        which = jax.nn.one_hot(task, self.tasks)
        first, *rest = config.hidden
        activation = _ACTIVATIONS[config.activation]
        x = Linear(first, start=XAVIER, name="first")(*inputs, *[which] * (not config.hide_task_id))
        x = nn.tanh(nn.LayerNorm(1e-3, name="norm")(x)) if config.layer_norm else activation(x)
        x = Mlp(tuple(rest), activation=activation, start=XAVIER, name="rest")(x)
        if not config.multihead:
            return Linear(self.size, start=XAVIER, name="output")(x)
        heads = Linear(self.tasks * self.size, start=XAVIER, name="heads")(x)
        return jnp.sum(heads.reshape(*which.shape, self.size) * which[..., None], axis=-2)

    @nn.nowrap
    def start(self, owner: str, key: Array, *inputs: Array) -> Weights:
        return flatten_dict({owner: self.init(key, jnp.int32(0), *inputs)["params"]}, sep=":")

    @nn.nowrap
    def run(self, owner: str, weights: Mapping[str, Array], task: Array, *inputs: Array) -> Array:
        return self.apply({"params": unflatten_dict(dict(weights), sep=":")[owner]}, task, *inputs)


def is_head(name: str) -> bool:
    """Whether it holds each task's own columns, side by side."""
    return ":heads:" in name


def head_columns(weight: Array, task: Array, tasks: int) -> Array:
    return jnp.repeat(jnp.arange(tasks) == task, weight.shape[-1] // tasks)
