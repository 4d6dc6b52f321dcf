"""What a team needs of an environment."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from costa_jax.companions.worlds.world import Simulator
from costa_jax.envs_mjx.environment import Outcome


class GameSpec(NamedTuple):
    name: str
    horizon: int
    agents: int
    obs_size: int
    action_size: int  # If discrete, the number of actions.
    discrete: bool
    cost_limit: float | None = None

    def blank_view(self, *shape: int) -> "View":
        return self.view(jnp.zeros((*shape, self.agents, self.obs_size)))

    def view(self, obs: Array, position: Array | None = None) -> "View":
        """Of agents that are all present, and may do anything."""
        legal = jnp.ones((*obs.shape[:-1], self.action_size), bool)
        return View(obs, legal, jnp.ones(obs.shape[:-1], bool), position)


class View(NamedTuple):
    obs: Array  # [..., agent, obs]
    legal: Array  # [..., agent, action]
    present: Array  # [..., agent]; false once an agent has left the episode.
    position: Array | None = None  # [..., agent, 2]; on a grid.


class Game(Simulator):
    """A batch of environments, in each of which all agents act at once and share the reward."""

    spec: GameSpec

    def reset(self, keys: Array, which: Array) -> Any:
        """First states. Only the rows in `which` will be used."""
        raise NotImplementedError

    def observe(self, state: Any) -> View:
        raise NotImplementedError

    def step(self, state: Any, action: Array, active: Array, keys: Array) -> tuple[Any, Outcome]:
        """Only the active rows will be used."""
        raise NotImplementedError
