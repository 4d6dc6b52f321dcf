"""Any Gymnasium environment as an `Env`. It steps on the host, within the compiled rollout."""

import itertools
import json
import sys
from contextlib import redirect_stdout
from typing import Any

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from PIL import Image

from costa_jax.envs_mjx.env import Env, Goals, Marks, Outcome, Spec
from costa_jax.envs_mjx.episodes import blank_obs
from costa_jax.envs_mjx.host import INSTANCES, Host, from_unit_range, seeds_of
from costa_jax.errors import InputError
from costa_jax.trees import where_rows

_SUCCESS_KEYS = ("success", "is_success")
_GOAL_KEYS = ("achieved_goal", "desired_goal")


class GymEnv(Env):
    """Its state is the last observation. `options["reset"]` goes to `reset`, the rest to `make`."""

    at_once = INSTANCES

    def __init__(
        self, name: str, horizon: int | None, obs_key: str | None, options: str, renders: bool
    ) -> None:
        self._host = Host(name)
        self._name = name
        self._options = json.loads(options)
        self._reset_options = self._options.pop("reset", None)
        self._options |= {"render_mode": "rgb_array"} if renders else {}
        self._options |= {"max_episode_steps": horizon} if horizon else {}
        self._envs: list[gymnasium.Env] = []
        with self._host.blaming("; give one of ours, your FILE.py, or a Gymnasium id"):
            env = self._env(0)
        horizon = horizon or getattr(env.spec, "max_episode_steps", None)
        if not horizon:
            raise InputError(f"{name} has no time limit; set --horizon")
        self._key, self._observed = _observed_space(name, env.observation_space, obs_key)
        self._actions = env.action_space
        self.spec = Spec(name, horizon, _shape(self._observed), *describe(name, self._actions))
        self.step_seconds = 1 / (env.metadata.get("render_fps") or 20)
        places = _places(self._observed)
        if places.keys() >= set(_GOAL_KEYS) and env.has_wrapper_attr("compute_reward"):
            achieved, desired = (places[key] for key in _GOAL_KEYS)
            self.goals = Goals(achieved, desired, self._goal_reward)

    def reset(self, keys: Array, tasks: Array) -> Array:
        blank = jnp.repeat(blank_obs(self.spec.obs_shape)[None], len(keys), axis=0)
        return self.restart(blank, keys, tasks, jnp.ones(len(keys), bool))

    def restart(self, state: Array, keys: Array, tasks: Array, rows: Array) -> Array:
        def reset_some(obs: np.ndarray, seeds: np.ndarray, rows: np.ndarray) -> None:
            for row in np.flatnonzero(rows).tolist():
                first, _ = self._env(row).reset(seed=int(seeds[row]), options=self._reset_options)
                obs[row] = self._convert(first)

        return where_rows(rows, self._host.fill(reset_some, state, seeds_of(keys), rows), state)

    def observe(self, state: Array) -> Array:
        return state

    def step(self, state: Array, action: Array, tasks: Array, active: Array) -> tuple[Any, Outcome]:
        number = jnp.zeros(len(active))
        flag = jnp.zeros_like(active)
        marks = Marks(flag, jnp.zeros((len(active), 2)), active.astype(int))
        blank = (state, Outcome(number, number, flag, flag, flag, marks))
        obs, outcome = self._host.fill(self._step_all, blank, action, active)
        return where_rows(active, obs, state), outcome

    def _step_all(self, arrays: Any, actions: np.ndarray, active: np.ndarray) -> None:
        obs, out = arrays
        for row in np.flatnonzero(active):
            step = self._envs[row].step(own_action(self._actions, actions[row]))
            seen, out.reward[row], out.terminated[row], out.truncated[row], info = step
            obs[row] = self._convert(seen)
            out.cost[row] = info.get("cost", 0)
            self._host.require_finite(obs[row], out.reward[row], out.cost[row])
            successes = [info[key] for key in _SUCCESS_KEYS if key in info]
            x, y = np.resize(obs[row], 2)
            out.extras.position[row] = info.get("x_position", x), info.get("y_position", y)
            out.extras.success[row] = any(successes)
            out.extras.steps[row] = 1
            self.tells |= {*["success"] * bool(successes), *info.keys() & {"cost"}}

    def _goal_reward(self, achieved: Array, desired: Array) -> Array:
        def pay(reward: np.ndarray, achieved: np.ndarray, desired: np.ndarray) -> None:
            compute = self._env(0).get_wrapper_attr("compute_reward")
            for index in np.ndindex(reward.shape):
                reward[index] = compute(achieved[index], desired[index], {})

        return self._host.fill(pay, jnp.zeros(achieved.shape[:-1]), achieved, desired)

    def draw(self, state: Array) -> Image.Image:
        self.check()
        with self._host.blaming():
            return Image.fromarray(np.asarray(self._envs[0].render()))

    def check(self) -> None:
        self._host.check()

    def _env(self, row: int) -> gymnasium.Env:
        while len(self._envs) <= row:
            with redirect_stdout(sys.stderr):  # Some greet on import, which would spoil `--json`.
                self._envs.append(gymnasium.make(self._name, **self._options))
        return self._envs[row]

    def _convert(self, obs: Any) -> Any:
        obs = obs if self._key is None else obs[self._key]
        return obs if len(self.spec.obs_shape) == 3 else spaces.flatten(self._observed, obs)


def describe(name: str, actions: spaces.Space) -> tuple[int, bool, tuple[Any, Any]]:
    """The action size, discreteness and bounds of a `Spec`."""
    if isinstance(actions, spaces.Discrete):
        return int(actions.n), True, (-1.0, 1.0)
    if not isinstance(actions, spaces.Box) or not actions.is_bounded():
        raise InputError(f"{name} acts in {actions}, but only Discrete or a bounded Box will do")
    bounds = tuple(actions.low.ravel().tolist()), tuple(actions.high.ravel().tolist())
    return actions.low.size, False, bounds


def own_action(space: Any, action: np.ndarray) -> Any:
    if isinstance(space, spaces.Discrete):
        return int(space.start + action)
    scaled = from_unit_range(action.reshape(space.shape), (space.low, space.high))
    return np.clip(scaled.astype(space.dtype), space.low, space.high)


def _observed_space(
    name: str, space: spaces.Space, key: str | None
) -> tuple[str | None, spaces.Space]:
    """A dictionary is flattened whole, unless an entry is named or it has an image."""
    if isinstance(space, spaces.Dict) and (key or "image" in space.spaces):
        if (key := key or "image") not in space.spaces:
            raise InputError(f"{name} observes {', '.join(space)}, but no {key}; set --obs-key")
        return key, space[key]
    if not space.is_np_flattenable:
        raise InputError(f"{name} observes {space}, which is not an array of fixed size")
    return None, space


def _places(space: spaces.Space) -> dict[str, tuple[int, int]]:
    """Of a dictionary's entries, once it is flattened."""
    entries = space.spaces if isinstance(space, spaces.Dict) else {}
    ends = itertools.accumulate(map(spaces.flatdim, entries.values()), initial=0)
    return dict(zip(entries, itertools.pairwise(ends), strict=True))


def _shape(space: spaces.Space) -> tuple[int, ...]:
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) == 3:
        return space.shape
    return (spaces.flatdim(space),)
