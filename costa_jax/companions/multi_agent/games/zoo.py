"""A PettingZoo parallel environment as a team. The pool steps it."""

import functools
import json

import jax.numpy as jnp
from jax import Array

from costa_jax.companions.multi_agent.games.flat_team import FlatTeam
from costa_jax.companions.multi_agent.games.view import TeamEnv, TeamSpec, View
from costa_jax.errors import require_extra
from costa_jax.simulators.gym import FlatEnv


class Zoo(FlatEnv, TeamEnv):
    def __init__(self, name: str, horizon: int | None, options: str) -> None:
        require_extra("pettingzoo", f"the environment {name}")
        super().__init__(name, functools.partial(FlatTeam, name, horizon, json.loads(options)))
        self.spec = TeamSpec(name, self.spec.horizon, **self.layout)

    def observe(self, state: Array) -> View:
        by_agent = state[:, :-1].reshape(len(state), self.spec.agents, -1)
        obs, legal, present = jnp.split(by_agent, [self.spec.obs_size, by_agent.shape[-1] - 1], -1)
        return View(obs, legal > 0, present[..., 0] > 0)
