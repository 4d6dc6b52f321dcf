"""A PettingZoo parallel environment as a team. It steps on the host, within compiled code."""

import json
import pkgutil
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from costa_jax.companions.multi_agent.games.view import TeamEnv, TeamSpec, View
from costa_jax.envs_mjx.env import Outcome
from costa_jax.errors import InputError, require_extra
from costa_jax.simulators.foreign import CostReader, Instances, choose
from costa_jax.simulators.gym import describe, own_action
from costa_jax.simulators.host import INSTANCES, Host, seeds_of
from costa_jax.trees import where_rows

_MASK = "action_mask"


class Zoo(TeamEnv):
    """`name` is a module with `parallel_env`. The team gets the mean reward and the total cost."""

    at_once = INSTANCES

    def __init__(self, name: str, horizon: int | None, options: str) -> None:
        require_extra("pettingzoo", f"the environment {name}")
        self._host = Host(name)
        self._name = name
        keywords = json.loads(options)
        self._envs = Instances(lambda: pkgutil.resolve_name(name).parallel_env(**keywords))
        self._costs = CostReader()
        with self._host.blaming("; give predator-prey, a robot of ours, or a PettingZoo module"):
            env = self._envs[0]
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
        with self._host.blaming():
            self._check_independent()
        self.tells |= {"cost"} if self._costs.has_costs else set()

    def reset(self, keys: Array, tasks: Array) -> View:
        return self.restart(self.spec.blank_view(len(keys)), keys, tasks, jnp.ones(len(keys), bool))

    def restart(self, state: View, keys: Array, tasks: Array, rows: Array) -> View:
        def reset_some(view: View, seeds: np.ndarray, rows: np.ndarray) -> None:
            for row in np.flatnonzero(rows).tolist():
                self._record(view, row, *self._envs[row].reset(seed=int(seeds[row])))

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
            step = self._step_one(view, row, actions[row])
            out.reward[row], out.cost[row], out.terminated[row], out.truncated[row] = step

    def _step_one(self, view: Any, row: int, actions: Any) -> tuple[float, float, bool, bool]:
        """The team's reward, cost and ends. A step of six values has the agents' costs third."""
        env = self._envs[row]
        choices = zip(self._agents, self._actions, actions, strict=True)
        moves = {name: own_action(*choice) for name, *choice in choices if name in env.agents}
        obs, rewards, *third, _, timeouts, infos = env.step(moves)
        self._record(view, row, obs, infos)
        (costs,) = third or [{name: infos.get(name, {}).get("cost") for name in moves}]
        reward = float(np.mean([rewards[name] for name in moves]))
        self._host.require_finite(view.obs[row], np.float32(reward))
        cost = sum(self._costs.read(costs.get(name)) for name in moves)
        truncated = not env.agents and any(timeouts.values())
        return reward, cost, not env.agents and not truncated, truncated

    def _check_independent(self) -> None:
        shapes = jax.eval_shape(lambda: self.spec.blank_view(2))
        view = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)

        def reset(row: int) -> None:
            view.obs[row] = 0
            self._record(view, row, *self._envs[row].reset(seed=row))

        def step(row: int, value: float) -> tuple[np.ndarray, bool]:
            actions = [
                choose(np.flatnonzero(legal), value) if self.spec.discrete else value * legal
                for legal in view.legal[row]
            ]
            reward, cost, *ends = self._step_one(view, row, actions)
            return np.hstack([view.obs[row].ravel(), reward, np.nan_to_num(cost)]), any(ends)

        self._envs.check_independent(self._name, self.spec.horizon, reset, step)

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


def _without_mask(space: spaces.Space) -> spaces.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: part for key, part in space.items() if key != _MASK})
    return space
