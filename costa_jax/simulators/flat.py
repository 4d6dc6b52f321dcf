"""Any Gymnasium environment in the form that a worker steps. This runs there, and needs no JAX."""

import itertools
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from costa_jax.errors import InputError
from costa_jax.simulators.worker import six_values

_SUCCESS_KEYS = ("success", "is_success")
_GOAL_KEYS = ("achieved_goal", "desired_goal")
ABSENT = -1  # Stands for a success that a step does not tell.


class Flat(gymnasium.Env):
    """It acts in a `Box` and observes a vector, whose last entry says whether steps have costs.

    `metadata["layout"]` tells the main process how to read the vector.
    """

    def __init__(
        self, env: Any, horizon: int, size: int, actions: list[Any], **layout: Any
    ) -> None:
        self.env = env
        self.spec = SimpleNamespace(max_episode_steps=horizon)  # type: ignore[assignment]
        self.render_mode = getattr(env, "render_mode", None)
        self.metadata = {**getattr(env, "metadata", {}), "layout": layout}
        self.observation_space = spaces.Box(-np.inf, np.inf, (size + 1,))
        self.action_space = spaces.Box(*np.hstack(list(map(_ends, actions))), dtype=np.float64)
        self._has_costs: bool | None = None

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def shown(self, *parts: ArrayLike) -> np.ndarray:
        return np.concatenate([*map(np.ravel, parts), [bool(self._has_costs)]], dtype=float)

    def cost(self, given: Any) -> Any:
        """An environment gives a cost at every step or at none, and its first step shows which."""
        if self._has_costs is None:
            self._has_costs = given is not None
        if self._has_costs != (given is not None):
            raise InputError(
                'some steps give no info["cost"]; every step needs it, even if it is 0'
            )
        return given if self._has_costs else 0


class FlatGym(Flat):
    """Its vector is the observation, the success and the place (x, y).

    `options["reset"]` goes to `reset`, and the rest to `make`.
    """

    def __init__(
        self,
        name: str,
        horizon: int | None,
        obs_key: str | None,
        options: Mapping[str, Any],
        render_mode: str | None = None,
    ) -> None:
        keywords = {**options, **({"render_mode": render_mode} if render_mode else {})}
        self._reset_options = keywords.pop("reset", None)
        horizon = horizon or keywords.get("max_episode_steps")
        # Gymnasium's time limit and checker refuse six-value steps, and the rollout counts time.
        keywords |= {"max_episode_steps": -1, "disable_env_checker": True}
        try:
            env: Any = gymnasium.make(name, **keywords)
        except (gymnasium.error.Error, ImportError) as error:
            raise InputError(
                f"give one of ours, your FILE.py, or a Gymnasium id ({error})"
            ) from error
        if not (horizon := horizon or gymnasium.spec(env.unwrapped.spec.id).max_episode_steps):
            raise InputError("it has no time limit; set --horizon")
        self._key, self._observed = _observed_space(env.observation_space, obs_key)
        self._shape, places = _shape(self._observed), _places(self._observed)
        has_goals = places.keys() >= set(_GOAL_KEYS) and env.has_wrapper_attr("compute_reward")
        size, discrete = describe(env.action_space)
        super().__init__(
            env,
            horizon,
            int(np.prod(self._shape)) + 3,
            [env.action_space],
            obs_shape=self._shape,
            action_size=size,
            discrete=discrete,
            goals=has_goals and [places[key] for key in _GOAL_KEYS],
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self._seen(self.env.reset(seed=seed, options=self._reset_options)[0], {}), {}

    def step(self, action: np.ndarray) -> Any:
        step = self.env.step(own_action(self.env.action_space, action))
        obs, reward, cost, terminated, truncated, info = six_values(step)
        cost = self.cost(cost)
        return self._seen(obs, info), reward, cost, terminated, truncated, {}

    def goal_rewards(self, achieved: np.ndarray, desired: np.ndarray) -> list[float]:
        compute = self.env.get_wrapper_attr("compute_reward")
        return [float(compute(*goals, {})) for goals in zip(achieved, desired, strict=True)]

    def _seen(self, obs: Any, info: Mapping[str, Any]) -> np.ndarray:
        obs = obs if self._key is None else obs[self._key]
        obs = obs if len(self._shape) == 3 else spaces.flatten(self._observed, obs)
        success = max((bool(info[key]) for key in _SUCCESS_KEYS if key in info), default=ABSENT)
        x, y = np.resize(np.ravel(obs)[:2], 2)
        return self.shown(obs, success, info.get("x_position", x), info.get("y_position", y))


def describe(actions: spaces.Space) -> tuple[int, bool]:
    """The action size and discreteness of a `Spec`."""
    if isinstance(actions, spaces.Discrete):
        return int(actions.n), True
    if not isinstance(actions, spaces.Box) or not actions.is_bounded():
        raise InputError(f"it acts in {actions}, but only Discrete or a bounded Box will do")
    return actions.low.size, False


def own_action(space: Any, action: np.ndarray) -> Any:
    if isinstance(space, spaces.Discrete):
        return int(space.start + action.round().item())
    return np.clip(action.reshape(space.shape).astype(space.dtype), space.low, space.high)


def _ends(space: Any) -> np.ndarray:
    """[2, entry]. A discrete action is its index."""
    if isinstance(space, spaces.Discrete):
        return np.array([[0], [space.n - 1]], float)
    return np.array([space.low.ravel(), space.high.ravel()], float)


def _observed_space(space: spaces.Space, key: str | None) -> tuple[str | None, spaces.Space]:
    """A dictionary is flattened whole, unless an entry is named or it has an image."""
    if isinstance(space, spaces.Dict) and (key or "image" in space.spaces):
        if (key := key or "image") not in space.spaces:
            raise InputError(f"it observes {', '.join(space)}, but no {key}; set --obs-key")
        return key, space[key]
    if not space.is_np_flattenable:
        raise InputError(f"it observes {space}, which is not an array of fixed size")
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
