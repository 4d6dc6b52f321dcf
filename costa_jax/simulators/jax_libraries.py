"""The environments of gymnax, Brax and MuJoCo Playground as an `Env`. None of them is imported."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from costa_jax import prng
from costa_jax.datasets.action_range import has_bounds
from costa_jax.envs_mjx.checks import check_cost
from costa_jax.envs_mjx.env import Env, Outcome, Spec, Tasks
from costa_jax.envs_mjx.family import as_array
from costa_jax.envs_mjx.robot import spanning
from costa_jax.envs_mjx.signs import never_negative
from costa_jax.errors import InputError
from costa_jax.simulators.jax_spec import JaxSpec
from costa_jax.trees import PyTree


class _State(NamedTuple):
    own: PyTree
    obs: Array
    key: Array  # Raw key data.


class LibraryEnv(Env):
    """A subclass steps one episode. Rows that have ended step on, and `JaxEnv` ignores them."""

    def __init__(self, given: JaxSpec, task: PyTree) -> None:
        if not callable(given.cost):
            raise InputError(f"{given.name} needs a cost(task, state, action, next_state)")
        self._given, self._env, self._cost = given, given.env, given.cost
        spec = self._describe(task)
        state = jax.eval_shape(self._begin, jax.random.key(0), task)
        self.spec = spec._replace(obs_shape=state.obs.shape, cost_limit=given.cost_limit)
        action = jnp.int32(0) if spec.discrete else jnp.zeros(spec.action_size)
        inputs = task, state.own, jax.eval_shape(self._in_own_units, action), state.own
        check_cost(f"{given.name}: cost", given.cost_limit, self._cost, *inputs)
        self.may_charge_below_zero = not never_negative(
            lambda *x: as_array(self._cost(*x)), *inputs
        )

    def _describe(self, task: PyTree) -> Spec:
        raise NotImplementedError

    def _reset(self, key: Array, task: PyTree) -> tuple[PyTree, PyTree]:
        """The state and the observation."""
        raise NotImplementedError

    def _step(self, key: Array, state: PyTree, action: Array, task: PyTree) -> tuple[Any, ...]:
        """The next state and observation, the reward, and whether that state is terminal."""
        raise NotImplementedError

    def _in_own_units(self, action: Array) -> Array:
        if self.spec.discrete:
            return action
        return spanning(self.spec.bounds, action.reshape(self.spec.bounds[0].shape))

    def _begin(self, key: Array, task: PyTree) -> _State:
        reset_key, key = prng.split(key)
        own, obs = self._reset(reset_key, task)
        return _State(own, _flat(obs), jax.random.key_data(key))

    def reset(self, keys: Array, tasks: Tasks) -> _State:
        return jax.vmap(self._begin)(keys, tasks)

    def observe(self, state: _State) -> Array:
        return state.obs

    def step(
        self, state: _State, action: Array, tasks: Tasks, active: Array
    ) -> tuple[_State, Outcome]:
        def one(state: _State, action: Array, task: PyTree) -> tuple[_State, Outcome]:
            action = self._in_own_units(action)
            own, obs, reward, done = self._step(state.key, state.own, action, task)
            cost = as_array(self._cost(task, state.own, action, own))
            outcome = Outcome(jnp.float32(reward), cost, jnp.asarray(done) > 0, jnp.bool(False))
            return _State(own, _flat(obs), state.key.at[-1].add(1)), outcome

        return jax.vmap(one)(state, action, tasks)


class GymnaxEnv(LibraryEnv):
    """It calls `step_env`, since `step` would start the next episode too."""

    def _params(self, task: PyTree) -> Any:
        return self._given.params(task) if self._given.params else self._env.default_params

    def _describe(self, task: PyTree) -> Spec:
        name, params = self._given.name, self._params(task)
        if not hasattr(type(self._env), "step_env"):
            raise InputError(f"{name}: gymnax's wrappers would be passed over; give it unwrapped")
        spec = Spec(name, int(params.max_steps_in_episode), (), 0)
        self.step_seconds = float(getattr(params, "dt", self.step_seconds))
        space = self._env.action_space(params)
        if hasattr(space, "n"):
            return spec._replace(action_size=int(space.n), discrete=True)
        ends = (getattr(space, end, np.inf) for end in ("low", "high"))
        low, high = (np.broadcast_to(end, getattr(space, "shape", ())) for end in ends)
        if not has_bounds(low, high):
            raise InputError(f"{name} acts in {space}, but needs a Discrete or a bounded Box")
        return spec._replace(action_size=low.size, bounds=(low, high))

    def _reset(self, key: Array, task: PyTree) -> tuple[PyTree, PyTree]:
        return self._env.reset_env(key, self._params(task))[::-1]

    def _step(self, key: Array, state: PyTree, action: Array, task: PyTree) -> tuple[Any, ...]:
        key = jax.random.wrap_key_data(key)
        obs, state, reward, done, _ = self._env.step_env(key, state, action, self._params(task))
        return state, obs, reward, done


class BraxEnv(LibraryEnv):
    """Playground's are alike. Of several observations, a policy there reads `state`."""

    def _describe(self, task: PyTree) -> Spec:
        env, name = self._env, self._given.name
        if self._given.params:
            raise InputError(f"{name}: params is only for gymnax")
        if any(x.endswith("first_obs") for x in jax.eval_shape(env.reset, jax.random.key(0)).info):
            raise InputError(
                f"{name} resets itself, which hides each episode's last step; give it unwrapped, "
                "as from brax.envs.get_environment"
            )
        self.step_seconds = float(env.dt)
        horizon = getattr(getattr(env, "_config", None), "episode_length", 0)
        ones = np.ones(env.action_size)
        return Spec(name, horizon, (), env.action_size, bounds=(-ones, ones))

    def _reset(self, key: Array, task: PyTree) -> tuple[PyTree, PyTree]:
        state = self._env.reset(key)
        return state, self._seen(state)

    def _step(self, key: Array, state: PyTree, action: Array, task: PyTree) -> tuple[Any, ...]:
        # Their steps change dictionaries in place, and the cost must see the state from before.
        state = self._env.step(jax.tree.map(lambda x: x, state), action)
        return state, self._seen(state), state.reward, state.done

    def _seen(self, state: Any) -> PyTree:
        return state.obs.get("state", state.obs) if isinstance(state.obs, Mapping) else state.obs


def as_env(given: JaxSpec, task: PyTree) -> Env:
    """The spec's environment, which is tried on one `task`."""
    if isinstance(given.env, Env):
        if given.cost or given.params:
            raise InputError(f"{given.name}: an Env has its own costs; leave out cost and params")
        return given.env
    if hasattr(given.env, "step_env"):
        return GymnaxEnv(given, task)
    if all(hasattr(given.env, x) for x in ("reset", "step", "action_size")):
        return BraxEnv(given, task)
    raise InputError(
        f"{given.name}: env must be an Env, or an environment of gymnax, Brax or MuJoCo "
        f"Playground, not {given.env!r:.60}"
    )


def _flat(obs: PyTree) -> Array:
    return jnp.hstack([jnp.ravel(x) for x in jax.tree.leaves(obs)], dtype=jnp.float32)
