"""An environment's rules joined to a physics back end, as pure batched functions."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
from jax import Array

from costa_jax.config.schema import Backend
from costa_jax.config.settings import SETTINGS
from costa_jax.envs_mjx.native import NativePhysics
from costa_jax.envs_mjx.physics import Physics, load_model
from costa_jax.envs_mjx.registry import get_spec
from costa_jax.envs_mjx.spec import EnvSpec, Motion, PhysicsState


class Outcome(NamedTuple):
    reward: Array
    cost: Array
    terminated: Array
    failed: Array  # The simulation blew up.


class Environment:
    """Every method works on one leading axis of robots, each with a task of its own."""

    def __init__(self, spec: EnvSpec, backend: Backend) -> None:
        self.spec = spec
        self.backend = backend
        self.model = load_model(spec.robot)
        self.physics = _make_physics(self.model, backend)

    def reset(self, keys: Array) -> PhysicsState:
        def draw(key: Array) -> tuple[Array, Array]:
            position_key, velocity_key = jax.random.split(key)
            offset = jax.random.uniform(position_key, (self.model.nq,), minval=-0.1, maxval=0.1)
            qvel = 0.1 * jax.random.normal(velocity_key, (self.model.nv,))
            return self.model.qpos0 + offset, qvel

        return self.physics.place(*jax.vmap(draw)(keys))

    def observe(self, state: PhysicsState) -> Array:
        return jax.vmap(self.spec.observe)(state)

    def step(
        self, state: PhysicsState, action: Array, task: Array, active: Array
    ) -> tuple[PhysicsState, Outcome]:
        """Advance the active robots. The others keep their state and get an outcome of zeros.

        A robot whose simulation blows up also keeps its state, so that every number stays finite.
        Its episode ends with no reward and a cost of 1.
        """
        action = jnp.clip(action, -1, 1)
        after = self.physics.step(state, action, active & jnp.isfinite(action).all(axis=1))
        return jax.vmap(self._judge)(Motion(state, action, after), task, active)

    def _judge(self, motion: Motion, task: Array, active: Array) -> tuple[PhysicsState, Outcome]:
        numbers = jnp.concatenate([motion.action, *motion.after])
        failed = active & ~jnp.all(jnp.abs(numbers) < mujoco.mjMAXVAL)
        moved = active & ~failed
        reward = jnp.stack([rules.reward(motion) for rules in self.spec.tasks])[task]
        unsafe = jnp.stack([rules.is_unsafe(motion) for rules in self.spec.tasks])[task]
        terminated = failed | (moved & self.spec.robot.has_fallen(motion.after))
        cost = (terminated | (moved & unsafe)).astype(jnp.float32)
        state = jax.tree.map(functools.partial(jnp.where, moved), motion.after, motion.before)
        return state, Outcome(jnp.where(moved, reward, 0), cost, terminated, failed)


def _make_physics(model: mujoco.MjModel, backend: Backend) -> Physics:
    if backend == "native":
        return NativePhysics(model)
    from costa_jax.envs_mjx.mjx import MjxPhysics  # Slow to import, and rarely used on a CPU.

    return MjxPhysics(model)


def make_environment(name: str, backend: Backend = "auto") -> Environment:
    """Equal requests get the same object, so that they share compiled code."""
    if SETTINGS["backend"].check(backend) == "auto":
        backend = "native" if jax.default_backend() == "cpu" else "mjx"
    return _shared_environment(get_spec(name), backend)


_shared_environment = functools.cache(Environment)
