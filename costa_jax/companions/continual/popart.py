"""PopArt (van Hasselt et al., 2016): each task's critics learn values of mean 0 and variance 1."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.continual.networks import Weights, is_head
from costa_jax.datasets.normalizer import Normalizer
from costa_jax.datasets.transition import Transition

_LEAST_VARIANCE = 1e-8


class Moments(NamedTuple):
    """Of each task's Bellman targets. A critic's output n stands for mean + scale · n."""

    mean: Array
    scale: Array

    @classmethod
    def start(cls, tasks: int) -> Self:
        return cls(jnp.zeros(tasks), jnp.ones(tasks))

    def normalize(self, steps: Transition, task: Array, discount: float) -> Transition:
        """With these rewards, plain backups of the outputs give the normalised targets."""
        lost = self.mean[task] * (1 - discount * ~steps.terminated)
        return steps._replace(reward=(steps.reward - lost) / self.scale[task])

    def follow(self, normalized: Array, task: Array, rate: float) -> "Moments":
        """Move towards those of a batch's normalised targets. A task that it lacks stays."""
        member = jax.nn.one_hot(task, len(self.mean))
        share = member / jnp.maximum(member.sum(axis=0), 1)
        mean = normalized @ share
        seen = Normalizer(mean, normalized**2 @ share - mean**2)
        shift, growth = Normalizer.identity(len(mean)).blend(seen, rate * member.any(axis=0))
        scale = jnp.sqrt(jnp.maximum(self.scale**2 * growth, _LEAST_VARIANCE))
        return Moments(self.mean + self.scale * shift, scale)

    def preserve(self, critics: Weights, new: "Moments") -> Weights:
        """Critics that stand for the same values under the new moments."""
        shift = (self.mean - new.mean) / new.scale
        return critics | {
            name: x * self.scale / new.scale + shift * name.endswith("bias")
            for name, x in critics.items()
            if is_head(name)
        }
