"""What the trainer knows of an environment."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from flax import struct

from costa_jax.datasets.choices import one_hot
from costa_jax.datasets.limit import Limit, columns
from costa_jax.datasets.payoffs import Payoffs
from costa_jax.datasets.planning import Planning
from costa_jax.datasets.transition import AnyArray, Transition
from costa_jax.simulators.tasks import Definition

_USUAL = 10


class Problem(struct.PyTreeNode):
    tasks: int = struct.field(pytree_node=False)
    obs_size: int = struct.field(pytree_node=False)
    action_size: int = struct.field(pytree_node=False)
    cost_limit: float  # With several costs, the limit of the blended cost that a learner sees.
    cost_limits: dict[str, float] = struct.field(default_factory=dict)
    cost_window: int | None = None
    # The usual size of each cost, if the logs hold several sizes. The models then learn sizes.
    cost_sizes: tuple[float, ...] = ()
    # The built-in learners' critics divide rewards and costs by these.
    critic_units: tuple[float, float] = (1.0, 1.0)
    planning: Planning | None = struct.field(pytree_node=False, default=None)  # None, no planner.
    payoffs: Payoffs | None = struct.field(pytree_node=False, default=None)
    discrete: bool = struct.field(pytree_node=False, default=False)  # Actions are one-hots.

    @classmethod
    def of(cls, family: Definition, drawn_tasks: int | None = None) -> Self:
        tasks = drawn_tasks or len(family.tasks)
        problem = cls(tasks, family.obs_size, family.action_size, *Limit.of(family.cost_limit))
        return problem.replace(discrete=family.action_choices is not None)

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        planning = Planning.read(stored["planning"]) if stored.get("planning") else None
        sizes = tuple(stored.get("cost_sizes", ()))
        payoffs = Payoffs.read(stored["payoffs"]) if stored.get("payoffs") else None
        units = tuple(stored.get("critic_units", (1.0, 1.0)))
        parts = {
            "cost_sizes": sizes,
            "critic_units": units,
            "planning": planning,
            "payoffs": payoffs,
        }
        return cls(**{**stored, **parts})

    def sized_by(self, logs: Sequence[Transition]) -> Self:
        costs = np.concatenate([columns(steps) for steps in logs])
        paid = [column[column > 0] for column in costs.T]
        if all(np.allclose(sizes, sizes[:1], atol=0) for sizes in paid):
            return self
        return self.replace(cost_sizes=tuple(float(np.median(x)) if len(x) else 1.0 for x in paid))

    def in_units_of(self, logs: Sequence[Transition]) -> Self:
        """Set `critic_units` if rewards or costs are far from 1 a step, which presets assume."""
        rewards = np.concatenate([steps.reward for steps in logs], dtype=float)
        costs = np.concatenate([self.limit.blend(steps.cost) for steps in logs])
        sizes = np.sqrt(np.mean(rewards**2)), np.median(costs[costs > 0]) if costs.any() else 0
        units = (1.0 if not x or 1 / _USUAL <= x <= _USUAL else float(x) for x in sizes)
        return self.replace(critic_units=tuple(units))

    @property
    def limit(self) -> Limit:
        return Limit(self.cost_limit, self.cost_limits, self.cost_window)

    @property
    def rewards_differ(self) -> bool:
        return self.payoffs is not None and self.payoffs.differ

    @property
    def cost_count(self) -> int:
        return len(self.cost_limits) or 1

    def playable(self, action: AnyArray) -> AnyArray:
        """A network's output as an action that the system can take."""
        return one_hot(action) if self.discrete else action

    def blank_steps(self) -> Transition:
        """One transition of zeros, to initialise networks with."""
        obs = jnp.zeros((1, self.obs_size))
        action = jnp.zeros((1, self.action_size))
        cost = jnp.zeros((1, *self.limit.shape))
        flag = jnp.zeros(1, bool)
        return Transition(obs, action, jnp.zeros(1), cost, obs, flag, flag)

    def __str__(self) -> str:
        return (
            f"{self.tasks} tasks with {self.obs_size} observations, {self.action_size} "
            f"{'choices' if self.discrete else 'actions'} and a cost limit of {self.limit}"
        )
