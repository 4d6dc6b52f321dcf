"""An environment in which one action runs a whole skill."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.companions.config import refuse
from costa_jax.companions.envs import env_of
from costa_jax.companions.skills.config import SkillsConfig
from costa_jax.companions.skills.skillset import SkillSet
from costa_jax.envs_mjx.env import Env, Marks, Outcome


class _State(NamedTuple):
    inner: Any
    time: Array  # In the environment's own steps.
    keys: Array


@jax.tree_util.register_pytree_node_class
class SkillEnv(Env):
    """A skill stops if the episode does, and earns the plain sum of its rewards and costs.

    Its `position` mark is the path [row, step, 2]. Without a table, actions pass straight through.
    The table is data, so skill sets of one shape share compiled code.
    """

    def __init__(self, inner: Env, noise: tuple[float, float], shortest: int, table: Any) -> None:
        self.inner = inner
        self._noise = noise
        self._shortest = shortest
        self._table = table
        self.at_once = inner.at_once
        self.spec = inner.spec._replace(horizon=math.ceil(inner.spec.horizon / shortest))
        if table is not None:
            self.spec = self.spec._replace(action_size=table[1].shape[0], discrete=True)

    @classmethod
    def of(cls, skills: SkillSet | None, config: SkillsConfig) -> "SkillEnv":
        inner = env_of(config)
        noise = (config.noise_chance, config.noise_size)
        refuse({"noise needs continuous actions": config.noise_chance and inner.spec.discrete})
        if config.actions == "continuous":
            inner.spec.require_continuous()
            return cls(inner, noise, 1, None)
        refuse(
            {f"{config.actions} actions need a file from `costa skills extract`": skills is None}
        )
        assert skills is not None
        skills.check_fits(inner.spec)
        actions, lengths = skills.variant(config).table()
        return cls(inner, noise, int(lengths.min()), (actions, lengths))

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self._table,), (self.inner, self._noise, self._shortest)

    @classmethod
    def tree_unflatten(cls, fixed: tuple[Env, Any, int], tables: tuple[Any]) -> "SkillEnv":
        return cls(*fixed, *tables)

    def tasks(self, numbers: Any) -> Any:
        return self.inner.tasks(numbers)

    def reset(self, keys: Array, tasks: Array) -> _State:
        return _State(self.inner.reset(keys, tasks), jnp.zeros(len(keys), int), keys)

    def observe(self, state: _State) -> Array:
        return self.inner.observe(state.inner)

    def expand(self, action: Array) -> tuple[Array, Array]:
        """The environment's own actions [row, step, ...], and how many of them count."""
        if self._table is None:
            return action[:, None], jnp.ones(len(action), int)
        actions, lengths = map(jnp.asarray, self._table)
        return actions[action], lengths[action]

    def step(
        self, state: _State, action: Array, task: Array, active: Array
    ) -> tuple[_State, Outcome]:
        actions, lengths = self.expand(action)

        def advance(carry: tuple[_State, Array], index: Array) -> tuple[Any, Outcome]:
            state, going = carry
            now = going & (index < lengths)
            inner, out = self.inner.step(
                state.inner, self._disturb(actions[:, index], state), task, now
            )
            state = _State(inner, state.time + now, state.keys)
            stopped = state.time == self.inner.spec.horizon
            stopped |= False if out.truncated is None else out.truncated
            stopped &= now
            out = out._replace(truncated=stopped, extras=out.extras._replace(steps=now))
            return (state, going & ~out.terminated & ~stopped), out

        (state, _), each = jax.lax.scan(advance, (state, active), jnp.arange(actions.shape[1]))
        total = jax.tree.map(lambda x: x.any(axis=0) if x.dtype == bool else x.sum(axis=0), each)
        ran = each.extras.steps
        path = jnp.where(ran[..., None], each.extras.position, jnp.nan).swapaxes(0, 1)
        return state, total._replace(extras=Marks(total.extras.success, path, ran.sum(axis=0)))

    def _disturb(self, action: Array, state: _State) -> Array:
        chance, size = self._noise

        def disturb(action: Array, key: Array, time: Array) -> Array:
            chance_key, direction_key = jax.random.split(jax.random.fold_in(key, time + 2**30))
            direction = jax.random.normal(direction_key, action.shape)
            push = size * jnp.linalg.norm(action) * direction / jnp.linalg.norm(direction)
            return jnp.clip(action + jax.random.bernoulli(chance_key, chance) * push, -1, 1)

        return jax.vmap(disturb)(action, state.keys, state.time) if chance else action
