"""MJX: physics inside the compiled graph, the fast back end on a GPU or TPU."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from costa_jax.envs_mjx import mjx_step, mjx_stock
from costa_jax.envs_mjx.constants import with_constants
from costa_jax.envs_mjx.delays import Delays
from costa_jax.envs_mjx.instruments import Instruments
from costa_jax.envs_mjx.mjx_model import (
    contact_force_dim,
    engine_fields,
    mjx,
    prepared_model,
    refusing,
)
from costa_jax.envs_mjx.robot import Fields
from costa_jax.envs_mjx.state import Extras, PhysicsState, extras_of
from costa_jax.kernels.launch import Kernel
from costa_jax.kernels.scalars import UnsupportedError
from costa_jax.progress import notify

# On a CPU, jaxlib splits a batched factorisation of 200,000 operations or more over its thread
# pool and waits there. When as many run at once as there are cores, they wait for ever.
_CPU_OPERATIONS_PER_GROUP = 100_000
_MANY_CONTACTS = 100
_FEW_SEARCH_PASSES = 8


_Simulate = Callable[..., PhysicsState]  # From an engine and a robot's model, state and so on.


class _Engine(NamedTuple):
    step: Callable[[mjx.Model, mjx.Data], mjx.Data]
    forward: Callable[[mjx.Model, mjx.Data], mjx.Data]


_THEIRS = _Engine(mjx_stock.step, mjx_stock.forward)
_OURS = _Engine(mjx_step.step, mjx_step.forward)
_OURS_ALONE = _Engine(
    functools.partial(mjx_step.step, alone=True), functools.partial(mjx_step.forward, alone=True)
)


def uses_kernels() -> bool:
    return jax.default_backend() == "gpu" and os.environ.get("COSTA_KERNELS") == "1"


class MjxPhysics:
    """Runs at the highest matrix precision: an accelerator's default lets the simulation drift."""

    def __init__(self, instruments: Instruments) -> None:
        self._instruments = instruments
        model = prepared_model(instruments, "jax")
        with refusing(instruments, "jax"):
            self._model = mjx.put_model(model, impl="jax")
            self._blank = mjx.make_data(model, impl="jax")
        self._delays = Delays(instruments.model, instruments.robot.substeps)
        self._cpu_group = max(_CPU_OPERATIONS_PER_GROUP // model.nv**3, 1)
        self._engine = _OURS if mjx_step.serves(model) else _THEIRS
        self._kernels: dict[Any, Kernel | None] = {}
        if causes := _slowing(model, self._blank):
            file = instruments.robot.model_file
            notify(f"MJX is slow on {file} because of {' and '.join(causes)}.")

    def kernel_obstacle(self, fields: Fields) -> str | None:
        """Why a robot with these fields would not be stepped by one kernel, if it would not."""
        return None if uses_kernels() else "no kernel"

    def place(self, qpos: Array, qvel: Array, fields: Fields | None = None) -> PhysicsState:
        state, controls = self._instruments.unmeasured(qpos, qvel)
        extras = {**extras_of(state), "memory": self._delays.first(controls)}
        return self._on_each(self._measure, state, controls, fields, extras)

    def step(
        self, state: PhysicsState, controls: Array, active: Array, fields: Fields | None = None
    ) -> PhysicsState:
        acting, past = self._delays.hold(extras_of(state).get("memory"), controls)
        return self._on_each(self._advance, state, acting, fields, {"memory": past})

    def _on_each(
        self,
        simulate: _Simulate,
        state: PhysicsState,
        controls: Array,
        fields: Fields | None,
        extras: Extras,
    ) -> PhysicsState:
        def one(engine: _Engine, fields: Fields, *rest: Any) -> PhysicsState:
            return simulate(engine, self._model.replace(**fields), *rest)

        at_once = jax.vmap(functools.partial(one, self._engine))

        def by_group(*inputs: Any) -> PhysicsState:
            groups = math.ceil(robots / self._cpu_group)
            shape = (groups, math.ceil(robots / groups))
            rows = np.resize(np.arange(robots), shape)
            after = jax.lax.map(lambda x: at_once(*x), jax.tree.map(lambda x: x[rows], inputs))
            return jax.tree.map(lambda x: x.reshape(-1, x.shape[-1])[:robots], after)

        robots = len(controls)
        with jax.default_matmul_precision("highest"):
            fields = with_constants(self._instruments.robot, dict(fields or {}))
            inputs = fields, state, controls, extras
            if uses_kernels() and (kernel := self._kernel(simulate.__name__, one, inputs)):
                return kernel.or_else(at_once)(*inputs)
            if robots <= self._cpu_group:
                return at_once(*inputs)
            return jax.lax.platform_dependent(*inputs, cpu=by_group, default=at_once)

    def _kernel(self, name: str, one: _Simulate, inputs: Any) -> Kernel | None:
        row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), inputs)
        key = (name, jax.tree.structure(row), *jax.tree.leaves(row))
        if self._engine is _OURS and key not in self._kernels:
            try:
                self._kernels[key] = Kernel.of(functools.partial(one, _OURS_ALONE), *row)
            except UnsupportedError as error:
                self._kernels[key] = None
                file = self._instruments.robot.model_file
                notify(f"MJX is slow on {file}: its step is no single kernel, as it has {error}.")
        return self._kernels.get(key)

    def _advance(
        self, engine: _Engine, model: mjx.Model, state: PhysicsState, acting: Array, extras: Extras
    ) -> PhysicsState:
        instruments = self._instruments
        staged = model.opt.integrator == mjx.IntegratorType.RK4

        def substep(state: PhysicsState, controls: Array) -> tuple[PhysicsState, Array]:
            start = self._data(state, controls)
            data = engine.step(model, start)
            # A staged step leaves the contacts of its last stage, and not those of its start.
            measured = engine.forward(model, start) if staged and instruments.during else data
            basics = (data.qpos, data.qvel, data.qacc_warmstart, data.xpos[instruments.torso_id])
            during = self._sense(model, measured, instruments.during)
            return instruments.state(basics, act=data.act), during

        state, during = jax.lax.scan(substep, instruments.state(state, act=state.act), acting[:-1])
        if not instruments.is_current:
            return instruments.state(state, act=state.act, **extras)
        return self._measure(engine, model, state, acting[-1], {**extras, "during": during.ravel()})

    def _measure(
        self,
        engine: _Engine,
        model: mjx.Model,
        state: PhysicsState,
        controls: Array,
        extras: Extras,
    ) -> PhysicsState:
        """The state with its torso and its readings brought up to date, and with these extras."""
        instruments = self._instruments
        derive = engine.forward if instruments.now else mjx.kinematics
        data = derive(model, self._data(state, controls))
        basics = (*state[:3], data.xpos[instruments.torso_id])
        now = self._sense(model, data, instruments.now)
        return instruments.state(basics, **{**extras, "act": state.act, "now": now})

    def _data(self, state: PhysicsState, controls: Array) -> mjx.Data:
        return self._blank.replace(**engine_fields(state), ctrl=controls)

    def _sense(self, model: mjx.Model, data: mjx.Data, columns: list[int]) -> Array:
        if not columns:
            return jnp.zeros(0)
        fitted = self._instruments.model
        sensed = data.sensordata
        if data._impl.ncon and self._instruments.contact_sensors:
            forces = _contact_forces(model, data)
            for sensor in self._instruments.contact_sensors:
                of_body = fitted.sensor_reftype[sensor] == mujoco.mjtObj.mjOBJ_BODY
                owners = fitted.geom_bodyid if of_body else np.arange(fitted.ngeom)
                touches = jnp.asarray(owners == fitted.sensor_refid[sensor])[
                    data._impl.contact.geom
                ]
                net = (touches[:, 1].astype(int) - touches[:, 0]) @ forces
                sensed = sensed.at[fitted.sensor_adr[sensor] + np.arange(3)].set(net)
        return sensed[np.array(columns)]


def _contact_forces(model: mjx.Model, data: mjx.Data) -> Array:
    """The force [contact, 3] on each contact's second geom, in the world's axes."""
    contact = data._impl.contact
    forces = jnp.zeros((data._impl.ncon, 3))
    for dim in set(contact.dim):
        wrenches, contacts = contact_force_dim(model, data, dim)
        forces = forces.at[contacts].set(wrenches[:, :3])
    return jnp.einsum("ci,cij->cj", forces, contact.frame)


def _slowing(model: mujoco.MjModel, blank: mjx.Data) -> list[str]:
    """What a model's author could change to make it faster."""
    passes = model.opt.ls_iterations
    contacts = blank._impl.ncon
    causes = {
        'cone="elliptic" (try "pyramidal")': model.opt.cone == mujoco.mjtCone.mjCONE_ELLIPTIC,
        f'ls_iterations="{passes}" (try {_FEW_SEARCH_PASSES})': (
            passes > _FEW_SEARCH_PASSES and not mjx_step.serves(model)
        ),
        f"{contacts} possible contacts (narrow contype and conaffinity, or list pairs)": (
            contacts > _MANY_CONTACTS
        ),
    }
    return [cause for cause, present in causes.items() if present]
