"""MJX: physics inside the compiled program. On a CPU, a robot's step is one kernel of ours."""

import functools
import os
import pickle
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from costa_jax.envs_mjx.physics.delays import Delays
from costa_jax.envs_mjx.robot import Fields
from costa_jax.envs_mjx.sensors import Sensors
from costa_jax.envs_mjx.state import PhysicsState
from costa_jax.jax_defaults import jax_defaults
from costa_jax.kernels.machine_code import runs_here, source_digest
from costa_jax.kernels.rows import RowFunction
from costa_jax.kernels.scalars import UnsupportedError
from costa_jax.progress import notify
from costa_jax.trees import PyTree

if TYPE_CHECKING:
    from costa_jax.envs_mjx.physics.mjx_robot import MjxRobot

_MOST_DOFS = 48  # Elimination is unrolled, so its compile time grows with these.
_LEAST_ITERATIONS = 4  # With fewer, an answer depends on the solver's path as well as the problem.
_KEPT = ("qpos", "qvel", "warm_start", "act")
_Kernel = Callable[..., dict[str, Array]]


def kernel_platform() -> str | None:
    """The platform on which a step is one kernel. The CUDA one has never run, so it is opt-in."""
    if jax.default_backend() == "gpu" and os.environ.get("COSTA_KERNELS") == "1":
        return "cuda"
    return "cpu" if runs_here() else None


def solver_obstacle(model: mujoco.MjModel) -> str | None:
    """Why our solver and kernel cannot serve a model, or None. MJX's own step then does."""
    staged = model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
    obstacles = {
        'cone="elliptic"': model.opt.cone != mujoco.mjtCone.mjCONE_PYRAMIDAL,
        "a capstan": model.ncap,
        "actuators with dynamics under RK4": staged and model.na,
        f"more than {_MOST_DOFS} degrees of freedom": model.nv > _MOST_DOFS,
        f"fewer than {_LEAST_ITERATIONS} iterations": model.opt.iterations < _LEAST_ITERATIONS,
    }
    return next((name for name, present in obstacles.items() if present), None)


class MjxPhysics:
    """The MJX back end. A cached kernel needs neither tracing nor MJX, which is slow to import."""

    def __init__(self, sensors: Sensors) -> None:
        self._sensors = sensors
        self._delays = Delays(sensors.model, sensors.robot.substeps)
        self._obstacle = solver_obstacle(sensors.model)
        self._platform = kernel_platform()
        self._kernels: dict[tuple[str, ...], _Kernel | str] = {}
        if self._obstacle or not self._platform:
            self._robot.warn_if_slow()

    def place(self, qpos: Array, qvel: Array, fields: Fields | None = None) -> PhysicsState:
        state, controls = self._sensors.unmeasured(qpos, qvel)
        kept = {name: jnp.float32(getattr(state, name)) for name in _KEPT}
        measured = self._run("measure", jnp.ones(len(qpos), bool), fields, kept, controls)
        parts = {**state.extras, **kept, **measured}
        return self._state(**parts, memory=self._delays.first(controls))

    def step(
        self, state: PhysicsState, controls: Array, active: Array, fields: Fields | None = None
    ) -> PhysicsState:
        acting, past = self._delays.hold(state.extras.get("memory"), controls)
        kept = {name: getattr(state, name) for name in _KEPT}
        return self._state(**self._run("advance", active, fields, kept, acting), memory=past)

    def kernel_obstacle(self, fields: Fields) -> str | None:
        """Why the step of a robot that varies these fields is no single kernel, or None."""
        kernel = self._kernel("advance", sorted(fields))
        return kernel if isinstance(kernel, str) else None

    @functools.cached_property
    def _robot(self) -> "MjxRobot":
        from costa_jax.envs_mjx.physics.mjx_robot import MjxRobot

        with jax_defaults(), jax.ensure_compile_time_eval():
            return MjxRobot(self._sensors, own_solver=not self._obstacle)

    def _state(self, **parts: Array) -> PhysicsState:
        basics = [parts.pop(name) for name in ("qpos", "qvel", "warm_start", "torso")]
        return self._sensors.state(basics, **parts)

    def _run(self, method: str, active: Array, fields: Fields | None, *rest: PyTree) -> PyTree:
        inputs = jax.tree.map(jnp.float32, (dict(fields or {}), *rest))
        kernel = self._kernel(method, sorted(inputs[0]))
        if not isinstance(kernel, str):
            return kernel(active, *inputs)
        if self._platform and not self._obstacle and method == "advance":
            file = self._sensors.robot.model_file
            notify(f"MJX is slow on {file}: its step is no single kernel, as it has {kernel}.")
        return self._robot.on_each(method, *inputs)

    def _kernel(self, method: str, fields: list[str]) -> _Kernel | str:
        """A method of `MjxRobot` as a kernel, or the reason why it cannot be one."""
        if self._obstacle or not self._platform:
            return self._obstacle or "no kernel for this device"
        if (key := (method, *fields)) not in self._kernels:
            try:
                self._kernels[key] = self._row_function(method, fields).compile(self._platform)
            except UnsupportedError as error:
                self._kernels[key] = str(error)
        return self._kernels[key]

    def _row_function(self, method: str, fields: list[str]) -> RowFunction:
        sensors = self._sensors
        model = sensors.model
        substeps = sensors.robot.substeps
        kept = dict(zip(_KEPT, map(_floats, (model.nq, model.nv, model.nv, model.na)), strict=True))
        outputs = {"torso": _floats(3), "now": _floats(len(sensors.now))}
        controls = _floats(model.nu)
        if method == "advance":
            outputs |= kept | {"during": _floats(sensors.during_size)}
            controls = _floats(substeps + 1, model.nu)
        identity = (
            (method, model, substeps, sensors.torso_id, sensors.is_current),
            (sensors.now, sensors.during, sensors.contact_sensors),
            (
                source_digest(Path(__file__).parents[1]),
                *map(version, ("jax", "mujoco", "mujoco-mjx")),
            ),
        )
        return RowFunction(
            one=lambda *inputs: self._robot.alone(method, *inputs),
            batched=lambda *inputs: self._robot.on_each(method, *inputs),
            inputs=({x: _floats(*getattr(model, x).shape) for x in fields}, kept, controls),
            outputs=outputs,
            identity=pickle.dumps(identity),
        )


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float32)
