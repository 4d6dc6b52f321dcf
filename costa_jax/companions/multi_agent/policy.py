"""The twelve policy forms: who sees what, with or without memory, and how actions are drawn."""

import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.companions.multi_agent.games.view import TeamSpec, View
from costa_jax.companions.multi_agent.graph import CoordinationGraph, Encoder
from costa_jax.nets.categorical import Categorical
from costa_jax.nets.gaussian import Gaussian
from costa_jax.nets.mlp import XAVIER, Linear, Mlp, Net, uniform
from costa_jax.trees import where_rows

_LEAST_LOG_STD = math.log(1e-6)


class Memory(NamedTuple):
    """All zeros when an episode starts."""

    lstm: Any  # Two arrays [row, agent, hidden], or none. A centralised policy is one agent.
    action: Array  # [row, agent, action]; the previous one, one-hot if discrete.


class Choices(NamedTuple):
    """The team's joint distribution, in which the agents are independent."""

    each: Categorical | Gaussian  # [..., agent, action]
    present: Array  # [..., agent]
    attention: Array | None  # [..., agent, agent]

    def log_prob(self, action: Array) -> Array:
        return jnp.sum(self.each.log_prob(action), axis=-1, where=self.present)

    def entropy(self) -> Array:
        total = jnp.sum(self.each.entropy(), axis=-1, where=self.present)
        return total / jnp.maximum(self.present.sum(axis=-1), 1)


class Policy(Net):
    config: TeamConfig
    spec: TeamSpec

    @nn.compact
    def __call__(self, lstm: Any, view: View, previous: Array, first: Array) -> tuple[Any, Choices]:
        """Steps [row, time], each with the previous action and whether it starts an episode."""
        config = self.config
        x = view.obs
        attention = None
        if config.state_include_actions:
            x = jnp.concatenate([x, previous], axis=-1)
        if config.method == "centralised":
            x = x.reshape(*first.shape, 1, -1)
        if config.method == "dicg-ce":
            x, attention = CoordinationGraph(config, name="graph")(x)
        elif config.lstm:
            x = Encoder(config, config.encoder_hidden, name="encoder")(x)

        size = self.spec.action_size * self.spec.agents // x.shape[2]
        if config.lstm:
            start = uniform(config.lstm_hidden**-0.5)
            lstm, x = self._remember(lstm, x, first, start)
            x = Linear(size, start=(start, start), name="head")(x)
        else:
            x = Mlp(config.hidden, size, nn.tanh, start=XAVIER, name="head")(x)
        each = self._distribution(x.reshape(view.legal.shape), view.legal)
        return lstm, Choices(each, view.present, attention)

    def _remember(self, lstm: Any, x: Array, first: Array, start: Any) -> tuple[Any, Array]:
        def advance(cell: nn.Module, lstm: Any, x: Array, first: Array) -> tuple[Any, Array]:
            return cell(forget(lstm, first), x)

        starts = {"kernel_init": start, "recurrent_kernel_init": start, "bias_init": start}
        cell = nn.OptimizedLSTMCell(self.config.lstm_hidden, name="lstm", **starts)
        over_time = nn.scan(
            advance,
            variable_broadcast="params",
            split_rngs={"params": False},
            in_axes=1,
            out_axes=1,
        )
        return over_time(cell, lstm, x, first)

    def _distribution(self, output: Array, legal: Array) -> Categorical | Gaussian:
        if self.spec.discrete:
            return Categorical.of(output, legal)
        shape = () if self.config.share_std else (self.spec.action_size,)
        start = nn.initializers.constant(math.log(self.config.initial_std))
        log_std = jnp.maximum(self.param("log_std", start, shape), _LEAST_LOG_STD)
        return Gaussian(output, jnp.broadcast_to(log_std, output.shape))

    @nn.nowrap
    def blank_memory(self, rows: int) -> Memory:
        config = self.config
        spec = self.spec
        shape = (rows, 1 if config.method == "centralised" else spec.agents, config.lstm_hidden)
        lstm = (jnp.zeros(shape), jnp.zeros(shape)) if config.lstm else None
        return Memory(lstm, jnp.zeros((rows, spec.agents, spec.action_size)))

    @nn.nowrap
    def start(self, key: Array) -> Any:
        """First parameters."""
        memory = self.blank_memory(1)
        first = jnp.ones((1, 1), bool)
        return self.init(key, memory.lstm, self.spec.blank_view(1, 1), memory.action[None], first)

    @nn.nowrap
    def act(
        self, params: Any, memory: Memory, view: View, key: Array | None
    ) -> tuple[Memory, Array, Choices]:
        """One step of each row."""
        inputs = (view, memory.action, jnp.zeros(len(view.obs), bool))
        lstm, choices = self.apply(params, memory.lstm, *jax.tree.map(lambda x: x[:, None], inputs))
        choices = jax.tree.map(lambda x: x[:, 0], choices)
        action = choices.each.choose(key)
        return Memory(lstm, self._encode(action)), action, choices

    @nn.nowrap
    def replay(self, params: Any, view: View, action: Array, first: Array) -> Choices:
        """Whole rows [row, time], each of which starts an episode at time 0."""
        previous = jnp.roll(self._encode(action), 1, axis=1) * ~first[..., None, None]
        return self.apply(params, self.blank_memory(len(first)).lstm, view, previous, first)[1]

    @nn.nowrap
    def _encode(self, action: Array) -> Array:
        return jax.nn.one_hot(action, self.spec.action_size) if self.spec.discrete else action


def forget(memory: Any, rows: Array) -> Any:
    return where_rows(rows, jax.tree.map(jnp.zeros_like, memory), memory)
