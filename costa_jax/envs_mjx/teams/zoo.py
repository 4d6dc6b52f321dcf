"""A PettingZoo parallel environment as a team. It steps on the host, within compiled code."""

import json
import pkgutil
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from costa_jax.envs_mjx.env import Outcome
from costa_jax.envs_mjx.gym import describe, own_action
from costa_jax.envs_mjx.host import INSTANCES, Host, seeds_of
from costa_jax.envs_mjx.teams.view import TeamEnv, TeamSpec, View
from costa_jax.errors import InputError, require_extra
from costa_jax.trees import where_rows

_MASK = "action_mask"


class Zoo(TeamEnv):
    """`name` is a module with `parallel_env`. The team gets the mean reward and the total cost."""

    at_once = INSTANCES

    def __init__(self, name: str, horizon: int | None, options: str) -> None:
        require_extra("pettingzoo", f"the environment {name}")
        self._host = Host(name)
        self._name = name
        self._options = json.loads(options)
        self._envs: list[Any] = []
        with self._host.blaming("; give predator-prey, a robot of ours, or a PettingZoo module"):
            env = self._env(0)
            self._agents = list(env.possible_agents)
            self._observed = [_without_mask(env.observation_space(x)) for x in self._agents]
            self._actions = [env.action_space(agent) for agent in self._agents]
            obs_size = self._same("observation", [spaces.flatdim(x) for x in self._observed])
        kinds = [describe(name, space)[:2] for space in self._actions]
        self._same("action", [f"{n} {'choices' if choose else 'numbers'}" for n, choose in kinds])
        horizon = horizon or getattr(env.unwrapped, "max_cycles", None)
        if not horizon:
            raise InputError(f"{name} states no max_cycles; set --horizon")
        self.spec = TeamSpec(name, horizon, (obs_size,), *kinds[0], agents=len(self._agents))

    def reset(self, keys: Array, tasks: Array) -> View:
        return self.restart(self.spec.blank_view(len(keys)), keys, tasks, jnp.ones(len(keys), bool))

    def restart(self, state: View, keys: Array, tasks: Array, rows: Array) -> View:
        def reset_some(view: View, seeds: np.ndarray, rows: np.ndarray) -> None:
            for row in np.flatnonzero(rows).tolist():
                self._record(view, row, *self._env(row).reset(seed=int(seeds[row])))

        return where_rows(rows, self._host.fill(reset_some, state, seeds_of(keys), rows), state)

    def observe(self, state: View) -> View:
        return state

    def step(self, state: View, action: Array, tasks: Array, active: Array) -> tuple[View, Outcome]:
        number = jnp.zeros(len(active))
        flag = jnp.zeros_like(active)
        blank = (state, Outcome(number, number, flag, flag, flag))
        view, outcome = self._host.fill(self._step_all, blank, action, active)
        return where_rows(active, view, state), outcome

    def check(self) -> None:
        self._host.check()

    def _step_all(self, arrays: Any, actions: np.ndarray, active: np.ndarray) -> None:
        view, out = arrays
        for row in np.flatnonzero(active).tolist():
            env = self._envs[row]
            choices = zip(self._agents, self._actions, actions[row], strict=True)
            moves = {name: own_action(*choice) for name, *choice in choices if name in env.agents}
            obs, rewards, _, timeouts, infos = env.step(moves)
            self._record(view, row, obs, infos)
            costs = [infos[name]["cost"] for name in moves if "cost" in infos.get(name, {})]
            out.reward[row] = np.mean([rewards[name] for name in moves])
            out.cost[row] = sum(costs)
            out.truncated[row] = not env.agents and any(timeouts.values())
            out.terminated[row] = not env.agents and not out.truncated[row]
            self.tells |= {*["cost"] * bool(costs)}
            self._host.require_finite(view.obs[row], out.reward[row], out.cost[row])

    def _record(
        self, view: Any, row: int, obs: Mapping[str, Any], infos: Mapping[str, Any]
    ) -> None:
        view.legal[row] = True
        for index, name in enumerate(self._agents):
            if name not in obs:
                continue
            seen = obs[name]
            mask = infos.get(name, {}).get(_MASK)
            if isinstance(seen, Mapping):
                mask = seen.get(_MASK, mask)
            view.obs[row, index] = spaces.flatten(self._observed[index], seen)
            view.present[row, index] = name in self._envs[row].agents
            if self.spec.discrete and mask is not None and view.present[row, index]:
                if not np.any(mask):
                    raise InputError(f"{self._name} leaves agent {name} with no legal action")
                view.legal[row, index] = mask

    def _same(self, what: str, sizes: list[Any]) -> Any:
        for name, size in zip(self._agents, sizes, strict=True):
            if size != sizes[0]:
                raise InputError(
                    f"the agents of {self._name} have unequal {what} spaces: {sizes[0]} for "
                    f"{self._agents[0]}, but {size} for {name}; pad them to one size"
                )
        return sizes[0]

    def _env(self, row: int) -> Any:
        while len(self._envs) <= row:
            with redirect_stdout(sys.stderr):  # Some greet on import, which would spoil `--json`.
                self._envs.append(pkgutil.resolve_name(self._name).parallel_env(**self._options))
        return self._envs[row]


def _without_mask(space: spaces.Space) -> spaces.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: part for key, part in space.items() if key != _MASK})
    return space
