"""What the trainer knows of an environment."""

from typing import NamedTuple, Self

import jax.numpy as jnp

from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.family import Family


class Problem(NamedTuple):
    tasks: int
    obs_size: int
    action_size: int
    cost_limit: float

    @classmethod
    def of(cls, family: Family, drawn_tasks: int | None = None) -> Self:
        tasks = drawn_tasks or len(family.tasks)
        return cls(tasks, family.obs_size, family.robot.action_size, family.cost_limit)

    def blank_steps(self) -> Transition:
        """One transition of zeros, to initialise networks with."""
        obs, number, flag = jnp.zeros((1, self.obs_size)), jnp.zeros(1), jnp.zeros(1, bool)
        return Transition(obs, jnp.zeros((1, self.action_size)), number, number, obs, flag, flag)
