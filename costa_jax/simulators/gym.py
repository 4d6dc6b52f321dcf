"""Any Gymnasium environment as an `Env`. It steps on the host, within the compiled rollout."""

import itertools
import json
from typing import Any

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from PIL import Image

from costa_jax.envs_mjx.env import Env, Goals, Marks, Outcome, Spec
from costa_jax.envs_mjx.episodes import blank_obs
from costa_jax.errors import InputError
from costa_jax.simulators.foreign import CostReader, Instances, choose
from costa_jax.simulators.host import INSTANCES, Host, from_unit_range, seeds_of
from costa_jax.simulators.worker import six_values
from costa_jax.trees import PyTree, where_rows

_SUCCESS_KEYS = ("success", "is_success")
_GOAL_KEYS = ("achieved_goal", "desired_goal")


class GymEnv(Env):
    """Its state is the last observation. `options["reset"]` goes to `reset`, the rest to `make`."""

    at_once = INSTANCES

    def __init__(
        self, name: str, horizon: int | None, obs_key: str | None, options: str, renders: bool
    ) -> None:
        self._host = Host(name)
        keywords = json.loads(options) | ({"render_mode": "rgb_array"} if renders else {})
        self._reset_options = keywords.pop("reset", None)
        horizon = horizon or keywords.get("max_episode_steps")
        # Gymnasium's time limit and checker refuse six-value steps, and the rollout counts time.
        keywords |= {"max_episode_steps": -1, "disable_env_checker": True}
        self._envs = Instances(lambda: gymnasium.make(name, **keywords))
        self._costs = CostReader()
        with self._host.blaming("; give one of ours, your FILE.py, or a Gymnasium id"):
            env = self._envs[0]
        horizon = horizon or gymnasium.spec(env.unwrapped.spec.id).max_episode_steps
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
        with self._host.blaming():
            self._envs.check_independent(
                name, horizon, lambda x: self._reset_one(x, x), self._step_copy
            )
        self.tells |= {"cost"} if self._costs.has_costs else set()

    def reset(self, keys: Array, tasks: Array) -> Array:
        blank = jnp.repeat(blank_obs(self.spec.obs_shape)[None], len(keys), axis=0)
        return self.restart(blank, keys, tasks, jnp.ones(len(keys), bool))

    def restart(self, state: Array, keys: Array, tasks: Array, rows: Array) -> Array:
        def reset_some(obs: np.ndarray, seeds: np.ndarray, rows: np.ndarray) -> None:
            for row in np.flatnonzero(rows).tolist():
                obs[row] = self._reset_one(row, int(seeds[row]))

        return where_rows(rows, self._host.fill(reset_some, state, seeds_of(keys), rows), state)

    def observe(self, state: Array) -> Array:
        return state

    def step(
        self, state: Array, action: Array, tasks: Array, active: Array
    ) -> tuple[Array, Outcome]:
        number = jnp.zeros(len(active))
        flag = jnp.zeros_like(active)
        marks = Marks(flag, jnp.zeros((len(active), 2)), active.astype(int))
        blank = (state, Outcome(number, number, flag, flag, flag, marks))
        obs, outcome = self._host.fill(self._step_all, blank, action, active)
        return where_rows(active, obs, state), outcome

    def _step_all(self, arrays: PyTree, actions: np.ndarray, active: np.ndarray) -> None:
        obs, out = arrays
        for row in np.flatnonzero(active).tolist():
            step = self._step_one(row, actions[row])
            obs[row], out.reward[row], out.cost[row], *ends, info = step
            out.terminated[row], out.truncated[row] = ends
            successes = [info[key] for key in _SUCCESS_KEYS if key in info]
            x, y = np.resize(obs[row], 2)
            out.extras.position[row] = info.get("x_position", x), info.get("y_position", y)
            out.extras.success[row] = any(successes)
            out.extras.steps[row] = 1
            self.tells |= {"success"} if successes else set()

    def _reset_one(self, row: int, seed: int) -> Any:
        first, _ = self._envs[row].reset(seed=seed, options=self._reset_options)
        return self._convert(first)

    def _step_one(self, row: int, action: np.ndarray) -> tuple[Any, ...]:
        step = self._envs[row].step(own_action(self._actions, action))
        seen, reward, cost, *rest = six_values(step)
        obs = self._convert(seen)
        self._host.require_finite(np.float32(obs), np.float32(reward))
        return obs, reward, self._costs.read(cost), *rest

    def _step_copy(self, row: int, value: float) -> tuple[np.ndarray, bool]:
        size = self.spec.action_size
        action = choose(np.arange(size), value) if self.spec.discrete else np.full(size, value)
        obs, reward, cost, terminated, truncated, _ = self._step_one(row, action)
        numbers = np.hstack([np.ravel(obs), reward, np.nan_to_num(cost)])
        return numbers, terminated or truncated

    def _goal_reward(self, achieved: Array, desired: Array) -> Array:
        def pay(reward: np.ndarray, achieved: np.ndarray, desired: np.ndarray) -> None:
            compute = self._envs[0].get_wrapper_attr("compute_reward")
            for index in np.ndindex(reward.shape):
                reward[index] = compute(achieved[index], desired[index], {})

        return self._host.fill(pay, jnp.zeros(achieved.shape[:-1]), achieved, desired)

    def draw(self, state: Array) -> Image.Image:
        self.check()
        with self._host.blaming():
            return Image.fromarray(np.asarray(self._envs[0].render()))

    def check(self) -> None:
        self._host.check()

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
    """The start and stop of each entry of a dictionary space, once it is flattened."""
    entries = space.spaces if isinstance(space, spaces.Dict) else {}
    ends = itertools.accumulate(map(spaces.flatdim, entries.values()), initial=0)
    return dict(zip(entries, itertools.pairwise(ends), strict=True))


def _shape(space: spaces.Space) -> tuple[int, ...]:
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) == 3:
        return space.shape
    return (spaces.flatdim(space),)
