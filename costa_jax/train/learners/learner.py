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
from costa_jax.trees import PyTree


class Batch(NamedTuple):
    """What a learner learns from in one update. Observations are scaled."""

    steps: Transition  # [task, batch]
    context: Array  # [task, 1, size]
    step: ArrayLike = 0  # The number of this update.
    merit: PyTree = None  # [task, ..., batch]; each row's log-weight, from `sample_rows`.
    others: Any = None  # By name, each stage that the learner `needs`, with its state.


class Learner(struct.PyTreeNode):
    """Learns one policy for all tasks. Supply `init`, `update` and `act`, as pure functions.

    A learner is a Flax dataclass, so any numbers that it holds are traced.

    Attributes:
        settings: The config's `policy` section.
        problem: The environment's `tasks`, `obs_size`, `action_size` and `cost_limit`.
    """

    REQUIRED: ClassVar = ("init", "update", "act")

    settings: PolicyConfig
    problem: Problem

    @classmethod
    def of(cls, config: Config, problem: Problem) -> Self:
        """Build the learner for a job. Override it to read more settings.

        Args:
            config: The job's settings.
            problem: The environment's sizes and cost limit.

        Returns:
            The learner.
        """
        return cls(config.policy, problem)

    def init(self, key: Array, batch: Batch) -> PyTree:
        """Initialise the learner.

        Args:
            key: A random key.
            batch: A batch of one blank step, which gives only the sizes.

        Returns:
            The first state: any pytree of arrays, without typed random keys.
        """
        raise NotImplementedError

    def update(self, state: PyTree, batch: Batch, key: Array) -> tuple[PyTree, Metrics]:
        """Take one gradient step.

        Args:
            state: The learner's state.
            batch: It has `steps` [task, batch] with scaled observations, a `context` [task, 1,
                size], the update's number `step`, the `merit` from `sample_rows`, and `others` from
                `needs`.
            key: A random key.

        Returns:
            The next state, and a dictionary of numbers to log.
        """
        raise NotImplementedError

    def act(
        self, state: PyTree, obs: Array, context: Array, boldness: ArrayLike, noise: Array | None
    ) -> Array:
        """Compute the policy's actions.

        Args:
            state: The learner's state.
            obs: Scaled observations [..., obs].
            context: Contexts [..., size].
            boldness: The level [...], from the `ladder`.
            noise: Gaussian noise [..., action] to explore with, or None.

        Returns:
            Actions [..., action] in [-1, 1].
        """
        raise NotImplementedError

    @property
    def ladder(self) -> Ladder:
        """The levels of `boldness` that adaptation may choose from. By default there is one."""
        return Ladder((0.0,), (self.problem.cost_limit,))

    @property
    def needs(self) -> tuple[str, ...]:
        """The names of the stages that train before it, and that it finds in `batch.others`."""
        return ()

    def noise_scale(self, exploration_std: float) -> float:
        """Set the size of the `noise` that `act` is given.

        Args:
            exploration_std: The setting `adapt.exploration_std`.

        Returns:
            The noise's standard deviation.
        """
        return exploration_std

    def sample_rows(self, task: Dataset, key: Array) -> tuple[Array, PyTree]:
        """Choose one task's rows for a batch. By default they are uniform.

        Args:
            task: That task's data. `task.exemplar_rows(key, episodes, rows)` draws from its best
                safe episodes.
            key: A random key.

        Returns:
            Row numbers [batch], and any pytree [..., batch], such as log-weights, for
            `batch.merit`.
        """
        return task.random_rows(key, self.settings.batch_size), None

    def prior_merit(self, steps: Transition) -> PyTree:
        """Weigh the rows that come from unlabelled logs.

        Args:
            steps: Those steps [task, batch].

        Returns:
            Their `merit`, in the structure that `sample_rows` gives, with a leading task axis.
        """
        return None
