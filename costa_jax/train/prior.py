"""Unlabelled logs in the main job, and the labels that each task gives them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from costa_jax import prng
from costa_jax.datasets.transition import AnyArray, Transition, concatenate


class Prior(NamedTuple):
    steps: Transition  # [row]; all tasks share them.
    lowest_reward: AnyArray  # [task]
    usual_cost: AnyArray  # [task]; the mean nonzero cost, for cost models that predict no sizes.

    @classmethod
    def of(cls, unlabelled: Sequence[Transition], tasks: Sequence[Transition]) -> Self:
        lowest = [steps.reward.min() for steps in tasks]
        usual = [x.cost.sum(0) / np.maximum(np.count_nonzero(x.cost, axis=0), 1) for x in tasks]
        return cls(concatenate(unlabelled), np.array(lowest), np.array(usual, np.float32))

    def draw(self, key: Array, rows: int) -> Transition:
        """Steps [task, rows], each with its task's lowest reward and usual cost as placeholders."""
        shape = (len(self.lowest_reward), rows)
        chosen = prng.randint(key, shape, 0, len(self.steps.obs))
        steps = jax.tree.map(lambda x: x[chosen], self.steps)
        return steps._replace(
            reward=self.lowest_reward[:, None].repeat(rows, 1),
            cost=self.usual_cost[:, None].repeat(rows, 1),
        )
