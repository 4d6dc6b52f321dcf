"""A `JaxSpec`, or a user's own `Env`, at work in a job."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from PIL import Image

from costa_jax.envs_mjx.checks import trace
from costa_jax.envs_mjx.env import Env, Marks, Outcome, Tasks
from costa_jax.envs_mjx.signs import NegativeCosts
from costa_jax.errors import InputError, first_line
from costa_jax.simulators.gymnasium_spec import check_listed
from costa_jax.simulators.jax_libraries import as_env
from costa_jax.simulators.jax_spec import JaxSpec
from costa_jax.simulators.user import UserEnv, UserSimulator
from costa_jax.trees import PyTree, where_rows


class JaxSimulator(UserSimulator):
    """Making one traces a step. A bare `Env` has its fixed tasks for training tasks."""

    def __init__(self, given: JaxSpec | Env) -> None:
        spec = _spec_of(given) if isinstance(given, Env) else given
        check_listed(spec)
        super().__init__(spec)
        listed = [*spec.tasks, *spec.held_out]
        self.table = given.tasks(self.tasks) if isinstance(given, Env) else _stacked(spec, listed)
        self.keywords = [jax.tree.map(lambda x: np.asarray(x).tolist(), dict(x)) for x in listed]
        self.inner = as_env(spec, jax.tree.map(lambda x: x[0], self.table))
        own = self.inner.spec
        if own.agents:
            raise InputError(f"{self.name} is a team; use `costa multi-agent`")
        self.obs_size = own.obs_size
        ends = (0, 1) if own.discrete else map(np.ravel, own.bounds)
        self.action_range = np.array([np.broadcast_to(x, own.action_size) for x in ends], float)
        self.action_choices = list(range(own.action_size)) if own.discrete else None
        self.step_seconds = self.inner.step_seconds
        self.set_horizon(spec.horizon or own.horizon)
        trace(self.name, JaxEnv(self).try_step)

    @property
    def env_class(self) -> type[UserEnv]:
        return JaxEnv


class _State(NamedTuple):
    inner: PyTree
    obs: Array  # The last sound one.


class JaxEnv(UserEnv):
    """An episode whose numbers are no longer finite ends there, as a blown-up robot's does."""

    backend = "jax"
    family: JaxSimulator

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._inner = self.family.inner
        self._negative = NegativeCosts(self.spec.name)
        self.on_one_device, self.at_once = self._inner.on_one_device, self._inner.at_once

    def tasks(self, numbers: Sequence[int] | ArrayLike) -> Tasks:
        self.spec.check_tasks(numbers)
        return jnp.asarray(numbers)

    def reset(self, keys: Array, tasks: Tasks) -> _State:
        state = self._inner.reset(keys, self._looked_up(tasks))
        return _State(state, self._seen(state))

    def observe(self, state: _State) -> Array:
        return state.obs

    def reseed(self, state: _State, keys: Array) -> _State:
        return state._replace(inner=self._inner.reseed(state.inner, keys))

    def for_film(self, state: _State) -> Array:
        return state.obs

    def step(
        self, state: _State, action: Array, tasks: Tasks, active: Array
    ) -> tuple[_State, Outcome]:
        inputs = self._as_given(action), self._looked_up(tasks), active
        inner, outcome = self._inner.step(state.inner, *inputs)
        obs, cost = self._seen(inner), jnp.float32(outcome.cost)
        if cost.shape != (wanted := (len(active), *self.spec.limit.shape)):
            raise InputError(f"its costs have shape {cost.shape}, but cost_limit needs {wanted}")
        numbers = jnp.column_stack([action, obs, outcome.reward, cost])
        sound = jnp.isfinite(numbers).all(axis=1) & ~outcome.failed
        least = jnp.where(active & sound, cost.reshape(len(active), -1).min(axis=1), 0)
        if self._inner.may_charge_below_zero:
            self._negative.note(least.min())
        failed = (active & ~sound) | (least < 0)
        moved = active & ~failed
        obs = where_rows(moved, obs, state.obs)
        place = obs[:, np.arange(2) % obs.shape[1]]
        return _State(inner, obs), Outcome(
            jnp.where(moved, jnp.float32(outcome.reward), 0),
            jnp.where(moved, cost.T, failed).T,
            failed | (moved & outcome.terminated),
            failed,
            None if outcome.truncated is None else moved & outcome.truncated,
            Marks(jnp.zeros_like(active), place, active.astype(int)),
        )

    def try_step(self) -> PyTree:
        tasks = jnp.zeros(2, int)
        state = self.reset(jax.random.split(jax.random.key(0)), tasks)
        return self.step(state, jnp.zeros((2, self.spec.action_size)), tasks, tasks == 0)

    def pictures(self, state: _State) -> list[Image.Image]:
        rows = range(len(state.obs))
        return [self._inner.draw(jax.tree.map(lambda x, k=k: x[k:], state.inner)) for k in rows]

    def check(self) -> None:
        self._inner.check()
        self._negative.check()

    def _looked_up(self, numbers: Tasks) -> Tasks:
        return jax.tree.map(lambda column: jnp.asarray(column)[numbers], self.family.table)

    def _seen(self, inner: PyTree) -> Array:
        return jnp.float32(self._inner.observe(inner) - np.array(self._origin or 0))

    def _as_given(self, action: Array) -> Array:
        """An action in this environment's `bounds`, as the inner one takes it."""
        if self._inner.spec.discrete:
            return action.argmax(axis=1)
        (low, high), (own_low, own_high) = np.array(self._bounds), self.family.action_range
        span = own_high - own_low
        shift = (high + low - own_high - own_low) / span
        return jnp.clip(action.clip(-1, 1) * ((high - low) / span) + shift, -1, 1)


def _spec_of(env: Env) -> JaxSpec:
    if env.spec.cost_limit is None:
        raise InputError(f"{type(env).__name__} needs a spec with a cost_limit")
    tasks = [{"number": x} for x in range(env.spec.tasks)]
    return JaxSpec(env.spec.name, env, tasks, cost_limit=env.spec.cost_limit)


def _stacked(spec: JaxSpec, tasks: Sequence[Any]) -> Tasks:
    try:
        table = jax.tree.map(lambda *x: np.array(x, np.result_type(*x)), *map(dict, tasks))
        is_finite = all(np.isfinite(x).all() for x in jax.tree.leaves(table))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{spec.name}: all tasks must be numbers under the same keys ({first_line(error)})"
        ) from error
    if not is_finite:
        raise InputError(f"{spec.name}: a task's numbers must be finite")
    return table
