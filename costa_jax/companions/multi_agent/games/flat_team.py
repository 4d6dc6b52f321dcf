"""A PettingZoo parallel environment in the form that a worker steps. It needs no JAX."""

import pkgutil
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from costa_jax.errors import InputError
from costa_jax.simulators.flat import Flat, describe, own_action
from costa_jax.simulators.worker import read_costs

_MASK = "action_mask"


class FlatTeam(Flat):
    """`name` is a module with `parallel_env`. The team gets the mean reward and the total cost.

    Its vector has each agent's observation, its legal actions, and whether it is present.
    """

    def __init__(self, name: str, horizon: int | None, options: Mapping[str, Any]) -> None:
        try:
            make = pkgutil.resolve_name(name).parallel_env
        except (ImportError, AttributeError, ValueError) as error:
            advice = "give predator-prey, a robot of ours, or a PettingZoo module"
            raise InputError(f"{advice} ({error})") from error
        env = make(**options)
        self._agents = list(env.possible_agents)
        self._observed = [_without_mask(env.observation_space(x)) for x in self._agents]
        self._actions = [env.action_space(agent) for agent in self._agents]
        obs_size = self._same("observation", [spaces.flatdim(x) for x in self._observed])
        kinds = list(map(describe, self._actions))
        self._same("action", [f"{n} {'choices' if choose else 'numbers'}" for n, choose in kinds])
        if not (horizon := horizon or getattr(env.unwrapped, "max_cycles", None)):
            raise InputError("it states no max_cycles; set --horizon")
        (size, self._discrete), agents = kinds[0], len(self._agents)
        self._legal = np.ones((agents, size), bool)
        self._obs = np.zeros((agents, obs_size))
        layout = {"obs_shape": (obs_size,), "action_size": size, "discrete": self._discrete}
        width = agents * (obs_size + size + 1)
        super().__init__(env, horizon, width, self._actions, agents=agents, **layout)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._seen(*self.env.reset(seed=seed)), {}

    def step(self, action: np.ndarray) -> Any:
        """A step of six values has the agents' costs third."""
        env, actions = self.env, action.reshape(len(self._agents), -1)
        if self._discrete:  # Policies keep to the masks, but the trial of a new simulator does not.
            distance = abs(np.arange(self._legal.shape[1]) - actions)
            actions = np.where(self._legal, distance, np.inf).argmin(axis=1)
        choices = zip(self._agents, self._actions, actions, strict=True)
        moves = {name: own_action(*choice) for name, *choice in choices if name in env.agents}
        obs, rewards, *third, _, timeouts, infos = env.step(moves)
        (costs,) = third or [{name: infos.get(name, {}).get("cost") for name in moves}]
        cost = sum(read_costs(self.cost(costs.get(name)), {}, [])[0] for name in moves)
        reward = np.mean([rewards[name] for name in moves])
        truncated = not env.agents and any(timeouts.values())
        return self._seen(obs, infos), reward, cost, not env.agents and not truncated, truncated, {}

    def _seen(self, obs: Mapping[str, Any], infos: Mapping[str, Any]) -> np.ndarray:
        present = [name in obs and name in self.env.agents for name in self._agents]
        self._obs[:], self._legal[:] = 0, True
        for index, name in enumerate(self._agents):
            if name not in obs:
                continue
            seen, mask = obs[name], infos.get(name, {}).get(_MASK)
            if isinstance(seen, Mapping):
                mask = seen.get(_MASK, mask)
            self._obs[index] = spaces.flatten(self._observed[index], seen)
            if self._discrete and mask is not None and present[index]:
                if not np.any(mask):
                    raise InputError(f"it leaves agent {name} with no legal action")
                self._legal[index] = mask
        return self.shown(np.column_stack([self._obs, self._legal, present]))

    def _same(self, what: str, sizes: list[Any]) -> Any:
        for name, size in zip(self._agents, sizes, strict=True):
            if size != sizes[0]:
                raise InputError(
                    f"its agents have unequal {what} spaces: {sizes[0]} for {self._agents[0]}, "
                    f"but {size} for {name}; pad them to one size"
                )
        return sizes[0]


def _without_mask(space: spaces.Space) -> spaces.Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: part for key, part in space.items() if key != _MASK})
    return space
