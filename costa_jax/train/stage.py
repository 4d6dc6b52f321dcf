"""The contract of a stage: one model, and the update that trains it."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from costa_jax.config.schema import Config
from costa_jax.optimize import Metrics
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler
from costa_jax.trees import PyTree


class Trained(NamedTuple):
    """A stage with its state, which its methods take as their first argument."""

    stage: Any
    state: PyTree


class Inputs(NamedTuple):
    """What an update may read besides its own state and its batch."""

    others: Mapping[str, Trained]  # The stages that it `needs`, as they were before this step.
    step: ArrayLike  # How many updates it has taken.
    steps: ArrayLike  # How many it takes in all.
    sampler: Sampler


class Stage(struct.PyTreeNode):
    """Trains one model on all tasks' logs. Supply `init` and `update`, as pure functions.

    A stage is a Flax dataclass, so any numbers that it holds are traced.

    Attributes:
        config: Its settings. By default the `policy` section, so it trains beside the policy.
        problem: The environment's `tasks`, `obs_size`, `action_size` and `cost_limit`.
    """

    REQUIRED: ClassVar = ("init", "update")

    config: Any
    problem: Problem

    @classmethod
    def of(cls, config: Config, problem: Problem) -> "Stage | None":
        """Build the stage for a job.

        Args:
            config: The job's settings.
            problem: The environment's sizes and cost limit.

        Returns:
            The stage, or None if it has nothing to learn.
        """
        return cls(config.policy, problem)

    @property
    def needs(self) -> tuple[str, ...]:
        """The names of the stages that it reads. It starts once they have ended."""
        return ()

    def steps(self, rows: int) -> int:
        """Set the length of its training.

        Args:
            rows: The length of the longest dataset.

        Returns:
            The number of updates.
        """
        return self.config.steps

    def init(self, key: Array) -> PyTree:
        """Initialise the model.

        Args:
            key: A random key.

        Returns:
            The first state: any pytree of arrays, without typed random keys.
        """
        raise NotImplementedError

    def carry_over(self, old: PyTree, fresh: PyTree) -> PyTree:
        """Start from an earlier run's state, under `costa train --from`.

        By default it keeps all but counts and optimisers' states. Where a leading axis has grown
        with the tasks, the new ones start as the last old one.

        Args:
            old: The state that the earlier run ended with, as NumPy arrays.
            fresh: A state from `init`.

        Returns:
            The first state. It raises `ValueError` if the two do not fit.
        """

        def carried(path: tuple[Any, ...], old: np.ndarray, fresh: np.ndarray) -> np.ndarray:
            if jax.tree_util.GetAttrKey("optimizer_state") in path or fresh.dtype.kind in "iu":
                return fresh
            if old.shape[1:] == fresh.shape[1:] and fresh.shape[:1] == (self.problem.tasks,):
                return old[np.minimum(np.arange(len(fresh)), len(old) - 1)]
            return np.broadcast_to(old, fresh.shape)

        return jax.tree.map_with_path(carried, old, fresh)

    def draw(self, sampler: Sampler, key: Array) -> PyTree:
        """Sample a batch. It cannot read any model, which lets the trainer draw many at once.

        Args:
            sampler: The data. `sampler.random(key, *shape)` gives steps [task, *shape].
            key: A random key.

        Returns:
            Any pytree. By default, random steps [task, batch] with scaled observations.
        """
        return sampler.random(key, self.config.batch_size)

    def update(self, state: PyTree, batch: PyTree, inputs: Inputs) -> tuple[PyTree, Metrics]:
        """Take one training step.

        Args:
            state: The stage's state.
            batch: What `draw` returned.
            inputs: It has `others`, the stage and state for each name in `needs`; the update's
                number `step`; the total `steps`; and the `sampler`.

        Returns:
            The next state, and a dictionary of numbers to log.
        """
        raise NotImplementedError
