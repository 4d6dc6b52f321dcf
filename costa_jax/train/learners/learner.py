"""The contract of a policy learner."""

from typing import Any, ClassVar, NamedTuple, Self

from flax import struct
from jax import Array
from jax.typing import ArrayLike

from costa_jax.config.schema import Config, PolicyConfig
from costa_jax.datasets.device import Dataset
from costa_jax.datasets.transition import Transition
from costa_jax.optimize import Metrics
from costa_jax.train.learners.ladder import Ladder
from costa_jax.train.problem import Problem


class Batch(NamedTuple):
    """What a learner learns from in one update. Observations are scaled."""

    steps: Transition  # [task, batch]
    context: Array  # [task, 1, size]
    step: ArrayLike = 0  # The number of this update.
    merit: Any = None  # [task, ..., batch]; what `sample_rows` says of each row.
    others: Any = None  # By name, each stage that the learner `needs`, with its state.


class Learner(struct.PyTreeNode):
    """Learns one policy for all tasks. Supply `init`, `update` and `act`, as pure functions.

    A learner is a Flax dataclass, so any numbers that it holds are traced.
    """

    REQUIRED: ClassVar = ("init", "update", "act")

    settings: PolicyConfig
    problem: Problem

    @classmethod
    def of(cls, config: Config, problem: Problem) -> Self:
        """Pick the settings that this learner reads."""
        return cls(config.policy, problem)

    def init(self, key: Array, batch: Batch) -> Any:
        """The first state, which is any pytree of arrays. The batch gives only the sizes."""
        raise NotImplementedError

    def update(self, state: Any, batch: Batch, key: Array) -> tuple[Any, Metrics]:
        """The next state, and numbers to log."""
        raise NotImplementedError

    def act(
        self, state: Any, obs: Array, context: Array, boldness: ArrayLike, noise: Array | None
    ) -> Array:
        """Actions [..., action] in [-1, 1]. It explores if it gets Gaussian `noise` like them."""
        raise NotImplementedError

    @property
    def ladder(self) -> Ladder:
        """The values of `boldness` that adaptation may choose from."""
        return Ladder((0.0,), (self.problem.cost_limit,))

    @property
    def needs(self) -> tuple[str, ...]:
        """The stages that train before it, and that it finds in `batch.others`."""
        return ()

    def noise_scale(self, exploration_std: float) -> float:
        """The deviation of `noise`."""
        return exploration_std

    def sample_rows(self, task: Dataset, key: Array) -> tuple[Array, Any]:
        """One task's rows for a batch, and their `merit`."""
        return task.random_rows(key, self.settings.batch_size), None

    def prior_merit(self, steps: Transition) -> Any:
        """The `merit` of unlabelled steps [task, batch]."""
        return None
