"""MJX: physics inside the compiled graph, the fast back end on a GPU or TPU."""

import contextlib
import io
import math

import jax
import jax.numpy as jnp
import mujoco
from jax import Array

from costa_jax.envs_mjx.spec import SUBSTEPS, PhysicsState

# Without the optional Warp package, the import prints to standard output.
with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx

# On a CPU, jaxlib splits a batched factorisation of 200,000 operations or more over its thread
# pool and waits there. When as many run at once as there are cores, they wait for ever.
_CPU_OPERATIONS_PER_GROUP = 100_000


class MjxPhysics:
    """Runs at the highest matrix precision: an accelerator's default lets the simulation drift."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._torso = model.body("torso").id
        self._model = mjx.put_model(model, impl="jax")
        self._blank = mjx.make_data(model, impl="jax")
        self._cpu_group = max(_CPU_OPERATIONS_PER_GROUP // model.nv**3, 1)

    def place(self, qpos: Array, qvel: Array) -> PhysicsState:
        def place_one(qpos: Array, qvel: Array) -> PhysicsState:
            data = self._blank.replace(qpos=qpos, qvel=qvel)
            torso = mjx.kinematics(self._model, data).xpos[self._torso]
            return PhysicsState(qpos, qvel, jnp.zeros_like(qvel), torso)

        with jax.default_matmul_precision("highest"):
            return jax.vmap(place_one)(qpos, qvel)

    def step(self, state: PhysicsState, action: Array, active: Array) -> PhysicsState:
        with jax.default_matmul_precision("highest"):
            if len(action) <= self._cpu_group:
                return self._step_group(state, action)
            return jax.lax.platform_dependent(
                state, action, cpu=self._step_in_groups, default=self._step_group
            )

    def _step_in_groups(self, state: PhysicsState, action: Array) -> PhysicsState:
        robots = len(action)
        groups = math.ceil(robots / self._cpu_group)
        shape = (groups, math.ceil(robots / groups))
        grouped = jax.tree.map(lambda x: jnp.resize(x, (*shape, x.shape[1])), (state, action))
        after = jax.lax.map(lambda group: self._step_group(*group), grouped)
        return jax.tree.map(lambda x: x.reshape(-1, x.shape[-1])[:robots], after)

    def _step_group(self, state: PhysicsState, action: Array) -> PhysicsState:
        substep = jax.vmap(self._substep)
        return jax.lax.fori_loop(0, SUBSTEPS, lambda _, state: substep(state, action), state)

    def _substep(self, state: PhysicsState, action: Array) -> PhysicsState:
        data = self._blank.replace(
            qpos=state.qpos, qvel=state.qvel, qacc_warmstart=state.warm_start, ctrl=action
        )
        data = mjx.step(self._model, data)
        return PhysicsState(data.qpos, data.qvel, data.qacc_warmstart, data.xpos[self._torso])
