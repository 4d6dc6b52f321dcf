"""The contract of a stage: one model, and the update that trains it."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from flax import struct
from jax import Array
from jax.typing import ArrayLike

from costa_jax.config.schema import Config
from costa_jax.optimize import Metrics
from costa_jax.train.problem import Problem
from costa_jax.train.sampler import Sampler


class Trained(NamedTuple):
    """A stage with its state, which its methods take as their first argument."""

    stage: Any
    state: Any


class Inputs(NamedTuple):
    """What an update may read besides its own state and its batch."""

    others: Mapping[str, Trained]  # The stages that it `needs`, as they were before this step.
    step: ArrayLike  # How many updates it has taken.
    steps: ArrayLike  # How many it takes in all.
    sampler: Sampler


class Stage(struct.PyTreeNode):
    """Trains one model on all tasks' logs. Supply `init` and `update`, as pure functions.

    A stage is a Flax dataclass, so any numbers that it holds are traced. Its `config` is by default
    the `policy` settings, and it then takes as many steps as the policy, beside it.
    """

    REQUIRED: ClassVar = ("init", "update")

    config: Any
    problem: Problem

    @classmethod
    def of(cls, config: Config, problem: Problem) -> "Stage | None":
        """The stage for a job's `config` and `problem`, or None if it has nothing to learn."""
        return cls(config.policy, problem)

    @property
    def needs(self) -> tuple[str, ...]:
        """The names of the stages that it reads. It starts once they have ended."""
        return ()

    def steps(self, rows: int) -> int:
        """How many updates it takes, where the longest dataset has so many `rows`."""
        return self.config.steps

    def init(self, key: Array) -> Any:
        """The first state, which is any pytree of arrays, from a random `key`."""
        raise NotImplementedError

    def draw(self, sampler: Sampler, key: Array) -> Any:
        """A batch. By default, random steps [task, batch] with scaled observations.

        It cannot read any model, which lets the trainer draw many batches at once.
        """
        return sampler.random(key, self.config.batch_size)

    def update(self, state: Any, batch: Any, inputs: Inputs) -> tuple[Any, Metrics]:
        """The `state` after learning from a `batch`, and numbers to log."""
        raise NotImplementedError
