"""MJX: physics inside the compiled graph, the fast back end on a GPU or TPU."""

import contextlib
import io
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
from jax import Array

from costa_jax.envs_mjx.spec import SUBSTEPS, PhysicsState

# Without the optional Warp package, the import prints to standard output.
with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx


class MjxPhysics:
    """Runs at the highest matrix precision: an accelerator's default lets the simulation drift."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._torso = model.body("torso").id
        self._model = mjx.put_model(model, impl="jax")
        self._blank = mjx.make_data(model, impl="jax")

    def place(self, qpos: Array, qvel: Array) -> PhysicsState:
        def place_one(qpos: Array, qvel: Array) -> PhysicsState:
            data = self._blank.replace(qpos=qpos, qvel=qvel)
            torso = mjx.kinematics(self._model, data).xpos[self._torso]
            return PhysicsState(qpos, qvel, jnp.zeros_like(qvel), torso)

        with jax.default_matmul_precision("highest"):
            return jax.vmap(place_one)(qpos, qvel)

    def step(self, state: PhysicsState, action: Array, active: Array) -> PhysicsState:
        def substep(_: Any, state: PhysicsState) -> PhysicsState:
            return jax.vmap(self._substep)(state, action)

        with jax.default_matmul_precision("highest"):
            return jax.lax.fori_loop(0, SUBSTEPS, substep, state)

    def _substep(self, state: PhysicsState, action: Array) -> PhysicsState:
        data = self._blank.replace(
            qpos=state.qpos, qvel=state.qvel, qacc_warmstart=state.warm_start, ctrl=action
        )
        data = mjx.step(self._model, data)
        return PhysicsState(data.qpos, data.qvel, data.qacc_warmstart, data.xpos[self._torso])
