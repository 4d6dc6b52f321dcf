"""What a step may cost: whether it does at all, and then a log-normal size (a hurdle model)."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.nets.gaussian import Gaussian

_LEAST_STD = 0.05  # Of a size's log. A task that always charges the same would drive it to 0.


def cost_classification_loss(logits: Array, cost: Array) -> Array:
    """The cost model's binary cross-entropy.

    Args:
        logits: The logits [...] that each step has a cost.
        cost: The logged costs, which broadcast to the logits. Any above 0 is a positive label.

    Returns:
        The mean cross-entropy.
    """
    return jax.nn.softplus(jnp.where(cost > 0, -logits, logits)).mean()


class CostDistribution(NamedTuple):
    """Arrays are [..., cost]."""

    logit: Array
    log_size: Gaussian | None  # None where every step that costs, costs the same.

    @staticmethod
    def width(costs: int, usual_sizes: Sequence[float]) -> int:
        """How many outputs of a network make one."""
        return costs * (3 if usual_sizes else 1)

    @classmethod
    def of(cls, outputs: Array, usual_sizes: Sequence[float]) -> Self:
        if not usual_sizes:
            return cls(outputs, None)
        logit, mean, spread = jnp.split(outputs, 3, axis=-1)
        log_std = jnp.log(_LEAST_STD + 2 * jax.nn.sigmoid(spread))
        return cls(logit, Gaussian(mean + jnp.log(jnp.array(usual_sizes)), log_std))

    @property
    def probability(self) -> Array:
        return jax.nn.sigmoid(self.logit)

    def mean(self, only_size: Array) -> Array:
        """`only_size` is that of every cost, where sizes do not differ."""
        if self.log_size is None:
            return self.probability * only_size
        variance = jnp.exp(2 * self.log_size.log_std)
        return self.probability * jnp.exp(self.log_size.mean + variance / 2)

    def size_log_prob(self, cost: Array) -> Array:
        """Of each cost's size, given that it is above 0. It is 0 for the others."""
        assert self.log_size is not None
        by_cost = Gaussian(*(x[..., None] for x in self.log_size))
        log_size = jnp.log(jnp.where(cost > 0, cost, 1))
        return jnp.where(cost > 0, by_cost.log_prob(log_size[..., None]), 0)

    def loss(self, cost: Array) -> Array:
        """The mean negative log-likelihood."""
        occurrence = cost_classification_loss(self.logit, cost)
        return occurrence if self.log_size is None else occurrence - self.size_log_prob(cost).mean()
