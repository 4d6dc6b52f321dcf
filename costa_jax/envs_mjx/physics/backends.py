"""What every physics back end is, and choosing one for a robot."""

import weakref
from collections.abc import Callable
from typing import Any, Protocol

import jax
from jax import Array

from costa_jax.config.schema import Backend
from costa_jax.config.settings import SETTINGS
from costa_jax.envs_mjx.physics import agreement
from costa_jax.envs_mjx.physics.features import UnsimulatedError, refusal, require_known
from costa_jax.envs_mjx.physics.mjx import MjxPhysics, solver_obstacle
from costa_jax.envs_mjx.physics.native import NativePhysics
from costa_jax.envs_mjx.robot import Fields, PhysicsState, Robot
from costa_jax.envs_mjx.sensors import Sensors
from costa_jax.errors import first_line, require_extra
from costa_jax.progress import notify

# From a count to the model fields [row, ...] of that many tasks, as NumPy arrays.
FieldsOf = Callable[[int], Fields]
# For each robot, the back end that each requested name resolved to. Refusals are not cached.
_chosen: weakref.WeakKeyDictionary[Sensors, dict[Backend, Backend]]
_chosen = weakref.WeakKeyDictionary()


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


def choose_physics(
    sensors: Sensors, backend: Backend, fields_of: FieldsOf = lambda rows: {}
) -> tuple[Backend, Physics]:
    """A back end that moves this robot as the C engine does, and its name.

    Where MJX would not, `auto` takes the C engine and says why, and a named back end raises.
    """
    chosen = _chosen.setdefault(sensors, {"native": "native"})
    physics = None
    with jax.core.eval_context():  # The caller may be tracing.
        if SETTINGS["backend"].check(backend) not in chosen:
            try:
                physics = _tried(sensors, backend, fields_of(agreement.EPISODES))
                engine: Backend = "mjx" if backend == "auto" else backend
                chosen[backend] = chosen[engine] = engine
            except UnsimulatedError as error:
                if backend != "auto":
                    raise
                notify(f"Using MuJoCo's C engine: {error.fault}.")
                chosen[backend] = "native"
        engine = chosen[backend]
        return engine, physics or make_physics(sensors.robot, engine, sensors)


def _tried(sensors: Sensors, backend: Backend, fields: Fields) -> Physics:
    engine = "mjx" if backend == "auto" else backend
    try:
        if backend == "auto" and jax.default_backend() == "cpu":
            physics = _with_kernel(sensors, {name: x[0] for name, x in fields.items()})
        else:
            physics = make_physics(sensors.robot, engine, sensors)
        is_new = engine not in _chosen[sensors]
        if is_new and (cause := agreement.difference(physics.step, sensors, fields)):
            raise refusal(sensors, engine, cause)
    except NotImplementedError as error:  # MJX finds some of what it lacks only as it traces.
        raise refusal(sensors, engine, first_line(error)) from error
    return physics


def _with_kernel(sensors: Sensors, fields: Fields) -> Physics:
    """MJX, if its step is one kernel. Otherwise it is slower on a CPU than the C engine."""
    if not (cause := solver_obstacle(sensors.model)):
        physics: Any = make_physics(sensors.robot, "mjx", sensors)
        if not (cause := physics.kernel_obstacle(fields)):
            return physics
    raise UnsimulatedError(f"MJX has no kernel for {sensors.robot.model_file} ({cause})")


def make_physics(robot: Robot, backend: Backend, sensors: Sensors | None = None) -> Physics:
    """One engine, not yet compared with the C engine. Without `sensors` it has no readings."""
    sensors = sensors or Sensors(robot)
    if backend == "native":
        return NativePhysics(sensors)
    if backend == "warp":
        require_extra("warp", "--backend warp")
        require_known(sensors, "warp")
        from costa_jax.envs_mjx.physics.warp import WarpPhysics

        return WarpPhysics(sensors)
    require_known(sensors, "mjx")
    return MjxPhysics(sensors)
