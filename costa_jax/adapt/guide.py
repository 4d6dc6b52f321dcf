"""What a rule needs of a way to behave anew."""

from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from flax import struct
from jax import Array

from costa_jax.adapt.constraint import Stated
from costa_jax.datasets.normalizer import Standardizer
from costa_jax.datasets.transition import Transition
from costa_jax.train.steering import SteeringState


class Plan(NamedTuple):
    """How the policy is overruled. Every leaf is a float, and with all at 0 it is not."""

    steers: Any
    rests: Any  # The action is then 0.
    course: Any  # The guide's, if the run has one.


class Guide(struct.PyTreeNode):
    """It keeps a belief about where a hidden task costs, and acts to keep out of there.

    Steps are unscaled. In `learn`, their cost is whether they had any.
    """

    # Whether an episode may be free and the next far over the limit, so that a few prove little.
    costs_are_lumpy: ClassVar[bool] = False

    state: SteeringState
    normalizer: Standardizer
    stated: Array | None  # What it was `told`.

    def told(self, constraint: Stated) -> Self:
        """The guide, with a belief that needs no probing. Costs can still correct it."""
        raise NotImplementedError

    def init(self) -> Any:
        """The evidence before any step."""
        raise NotImplementedError

    def learn(self, evidence: Any, steps: Transition, valid: Array) -> Any:
        """The evidence after an episode's steps [time]."""
        raise NotImplementedError

    def believed(self, evidence: Any) -> Array:
        """The chance that a step costs, on a grid over the signals."""
        raise NotImplementedError

    def is_free(self, step: Transition) -> Array:
        """Whether each training task's logs show [task] that this step is well within its rules."""
        raise NotImplementedError

    def bars(self, evidence: Any) -> Array:
        """Whether each training task's policy [task] is likely to meet the costs seen so far."""
        raise NotImplementedError

    def is_idle(self, steps: Transition, valid: Array) -> Array:
        """Whether an episode got nowhere, and so showed little of what its course may yet do."""
        return jnp.bool(False)

    def has_room(self, evidence: Any, task: Array) -> Array:
        """Whether a course might return more than this training task's policy does."""
        raise NotImplementedError

    def chart(self, evidence: Any, haste: Array, passes: Array) -> Any:
        """A course, after so many `passes` in a row. As the probes run out, `haste` goes to 1."""
        raise NotImplementedError

    def is_settled(self, course: Any, charted: Any, passes: Array) -> Array:
        """Whether to confirm a course that has passed so often, and not go on to the new one."""
        raise NotImplementedError

    def allowance(self, evidence: Any) -> Array:
        """The share of a budget that a course may spend before it counts as failed."""
        raise NotImplementedError

    def leader(self, course: Any) -> Array | None:
        """The training task whose policy proposes the actions, if any does."""
        return None

    def steer(self, course: Any, obs: Array, proposed: Array, spent: Array) -> Array:
        """One action. `spent` is the episode's cost so far, in limits."""
        raise NotImplementedError
