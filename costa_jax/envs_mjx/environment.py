"""An environment's rules joined to a physics back end, as pure batched functions."""

import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import mujoco
from jax import Array

from costa_jax.config.schema import Backend
from costa_jax.config.settings import SETTINGS
from costa_jax.envs_mjx.native import NativePhysics
from costa_jax.envs_mjx.registry import get_spec
from costa_jax.envs_mjx.robot import PhysicsState, Robot
from costa_jax.envs_mjx.spec import EnvSpec, Motion
from costa_jax.errors import require_extra


class Physics(Protocol):
    """What every back end is: pure functions over one leading batch axis."""

    def place(self, qpos: Array, qvel: Array) -> PhysicsState:
        """The state at these positions and velocities."""

    def step(self, state: PhysicsState, controls: Array, active: Array) -> PhysicsState:
        """Advance by one environment step. Rows that are not `active` may hold anything."""


class Outcome(NamedTuple):
    reward: Array
    cost: Array
    terminated: Array
    failed: Array  # The simulation blew up.
    truncated: Array | None = None  # The environment itself has stopped the episode.
    extras: Any = None  # Whatever else it tells of a step.


class Environment:
    """Every method works on one leading axis of robots, each with a task of its own."""

    def __init__(self, spec: EnvSpec, backend: Backend, filmed: bool = False) -> None:
        self.spec = spec
        self.filmed = filmed  # Its rollouts also return their states, for pictures.
        self.backend = backend
        self.model = spec.robot.model
        self.physics = make_physics(spec.robot, backend)

    def reset(self, keys: Array, tasks: Array | None = None) -> PhysicsState:
        """All tasks start alike."""
        noise = self.spec.robot.start_noise

        def draw(key: Array) -> tuple[Array, Array]:
            position_key, velocity_key = jax.random.split(key)
            offset = jax.random.uniform(position_key, (self.model.nq,), float, -noise, noise)
            qvel = noise * jax.random.normal(velocity_key, (self.model.nv,))
            return self.model.qpos0 + offset, qvel

        return self.physics.place(*jax.vmap(draw)(keys))

    def observe(self, state: PhysicsState) -> Array:
        return jax.vmap(self.spec.observe)(state).astype(jnp.float32)

    def step(
        self, state: PhysicsState, action: Array, task: Array, active: Array
    ) -> tuple[PhysicsState, Outcome]:
        """Advance the active robots. The others keep their state and get an outcome of zeros.

        A robot whose simulation blows up also keeps its state, so that every number stays finite.
        Its episode ends with no reward and a cost of 1.
        """
        action = jnp.clip(action, -1, 1)
        sound = active & jnp.isfinite(action).all(axis=1)
        after = self.physics.step(state, self.spec.robot.controls(action), sound)
        return jax.vmap(self._judge)(Motion(state, action, after), task, active)

    def _judge(self, motion: Motion, task: Array, active: Array) -> tuple[PhysicsState, Outcome]:
        reward = jnp.array([rules.reward(motion) for rules in self.spec.tasks], jnp.float32)[task]
        fallen = self.spec.robot.has_fallen(motion.after)
        cost = self.spec.costs(motion, fallen)[task]
        observed = self.spec.observe(motion.after)
        numbers = jnp.hstack([motion.action, *motion.after, observed, reward, cost])
        failed = active & ~jnp.all(jnp.abs(numbers) < mujoco.mjMAXVAL)
        moved = active & ~failed
        state = jax.tree.map(functools.partial(jnp.where, moved), motion.after, motion.before)
        reward, cost = jnp.where(moved, reward, 0), jnp.where(moved, cost, failed)
        return state, Outcome(reward, cost, failed | (moved & fallen), failed)


def make_physics(robot: Robot, backend: Backend) -> Physics:
    if backend == "native":
        return NativePhysics(robot)
    if backend == "warp":
        require_extra("warp", "--backend warp")
        from costa_jax.envs_mjx.warp import WarpPhysics

        return WarpPhysics(robot)
    from costa_jax.envs_mjx.mjx import MjxPhysics  # Slow to import, and rarely used on a CPU.

    return MjxPhysics(robot)


def resolve_backend(backend: Backend) -> Backend:
    if SETTINGS["backend"].check(backend) != "auto":
        return backend
    return "native" if jax.default_backend() == "cpu" else "mjx"


def make_environment(name: str, backend: Backend = "auto", filmed: bool = False) -> Environment:
    """Equal requests get the same object, so that they share compiled code."""
    return _shared_environment(get_spec(name), resolve_backend(backend), filmed)


_shared_environment = functools.cache(Environment)
