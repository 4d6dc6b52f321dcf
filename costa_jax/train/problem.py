"""What the trainer knows of an environment."""

from typing import Self

import jax.numpy as jnp
from flax import struct

from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.family import Family


class Problem(struct.PyTreeNode):
    tasks: int = struct.field(pytree_node=False)
    obs_size: int = struct.field(pytree_node=False)
    action_size: int = struct.field(pytree_node=False)
    cost_limit: float

    @classmethod
    def of(cls, family: Family, drawn_tasks: int | None = None) -> Self:
        tasks = drawn_tasks or len(family.tasks)
        return cls(tasks, family.obs_size, family.robot.action_size, family.cost_limit)

    def blank_steps(self) -> Transition:
        """One transition of zeros, to initialise networks with."""
        obs = jnp.zeros((1, self.obs_size))
        action = jnp.zeros((1, self.action_size))
        number = jnp.zeros(1)
        flag = jnp.zeros(1, bool)
        return Transition(obs, action, number, number, obs, flag, flag)
