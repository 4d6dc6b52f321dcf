"""What every physics back end is, and choosing one."""

from typing import Protocol

import jax
from jax import Array

from costa_jax.config.schema import Backend
from costa_jax.config.settings import SETTINGS
from costa_jax.envs_mjx.instruments import Instruments
from costa_jax.envs_mjx.native import NativePhysics
from costa_jax.envs_mjx.robot import Fields, PhysicsState, Robot
from costa_jax.errors import require_extra


class Physics(Protocol):
    """Pure functions over one leading axis of robots."""

    def place(self, qpos: Array, qvel: Array, fields: Fields | None = None) -> PhysicsState:
        """The state at these positions and velocities, with actuators and delays as at a start."""

    def step(
        self, state: PhysicsState, controls: Array, active: Array, fields: Fields | None = None
    ) -> PhysicsState:
        """Advance by one environment step, each robot with its own `fields` of the model.

        Rows that are not `active` may hold anything.
        """


def make_physics(robot: Robot, backend: Backend, instruments: Instruments | None = None) -> Physics:
    """Without `instruments`, its states have no readings."""
    instruments = instruments or Instruments(robot)
    if backend == "native":
        return NativePhysics(instruments)
    if backend == "warp":
        require_extra("warp", "--backend warp")
        from costa_jax.envs_mjx.warp import WarpPhysics

        return WarpPhysics(instruments)
    from costa_jax.envs_mjx.mjx import MjxPhysics  # Slow to import, and rarely used on a CPU.

    return MjxPhysics(instruments)


def resolve_backend(backend: Backend) -> Backend:
    if SETTINGS["backend"].check(backend) != "auto":
        return backend
    return "native" if jax.default_backend() == "cpu" else "mjx"
