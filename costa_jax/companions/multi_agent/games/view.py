"""What a team observes."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from costa_jax.envs_mjx.env import Env, Spec


class View(NamedTuple):
    obs: Array  # [..., agent, obs]
    legal: Array  # [..., agent, action]
    present: Array  # [..., agent]; false once an agent has left the episode.
    position: Array | None = None  # [..., agent, 2]; on a grid.


class TeamSpec(Spec):
    def facts(self) -> dict[str, Any]:
        """What a team's run records of it."""
        names = ("name", "horizon", "agents", "obs_size", "action_size", "discrete", "cost_limit")
        return {name: getattr(self, name) for name in names}

    def blank_view(self, *shape: int) -> View:
        return self.view(jnp.zeros((*shape, self.agents, self.obs_size)))

    def view(self, obs: Array, position: Array | None = None) -> View:
        """Of agents that are all present, and may do anything."""
        legal = jnp.ones((*obs.shape[:-1], self.action_size), bool)
        return View(obs, legal, jnp.ones(obs.shape[:-1], bool), position)


class TeamEnv(Env):
    """An `Env` whose observation is a `View`."""

    spec: TeamSpec
