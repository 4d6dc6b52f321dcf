"""MJX: physics inside the compiled graph, the fast back end on a GPU or TPU."""

import contextlib
import io
import math

import jax
import jax.numpy as jnp
from jax import Array

from costa_jax.envs_mjx.robot import PhysicsState, Robot
from costa_jax.errors import InputError

# Without the optional Warp package, the import prints to standard output.
with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx

# On a CPU, jaxlib splits a batched factorisation of 200,000 operations or more over its thread
# pool and waits there. When as many run at once as there are cores, they wait for ever.
_CPU_OPERATIONS_PER_GROUP = 100_000


class MjxPhysics:
    """Runs at the highest matrix precision: an accelerator's default lets the simulation drift."""

    def __init__(self, robot: Robot) -> None:
        model, self._torso, self._substeps = robot.model, robot.torso_id, robot.substeps
        try:
            self._model = mjx.put_model(model, impl="jax")
            self._blank = mjx.make_data(model, impl="jax")
        except NotImplementedError as error:
            raise InputError(
                f"MJX cannot simulate {robot.model_file} ({error}); use --backend native"
            ) from error
        self._cpu_group = max(_CPU_OPERATIONS_PER_GROUP // model.nv**3, 1)

    def place(self, qpos: Array, qvel: Array) -> PhysicsState:
        def place_one(qpos: Array, qvel: Array) -> PhysicsState:
            data = self._blank.replace(qpos=qpos, qvel=qvel)
            torso = mjx.kinematics(self._model, data).xpos[self._torso]
            return PhysicsState(qpos, qvel, jnp.zeros_like(qvel), torso)

        with jax.default_matmul_precision("highest"):
            return jax.vmap(place_one)(qpos, qvel)

    def step(self, state: PhysicsState, controls: Array, active: Array) -> PhysicsState:
        with jax.default_matmul_precision("highest"):
            if len(controls) <= self._cpu_group:
                return self._step_group(state, controls)
            return jax.lax.platform_dependent(
                state, controls, cpu=self._step_in_groups, default=self._step_group
            )

    def _step_in_groups(self, state: PhysicsState, controls: Array) -> PhysicsState:
        robots = len(controls)
        groups = math.ceil(robots / self._cpu_group)
        shape = (groups, math.ceil(robots / groups))
        grouped = jax.tree.map(lambda x: jnp.resize(x, (*shape, x.shape[1])), (state, controls))
        after = jax.lax.map(lambda group: self._step_group(*group), grouped)
        return jax.tree.map(lambda x: x.reshape(-1, x.shape[-1])[:robots], after)

    def _step_group(self, state: PhysicsState, controls: Array) -> PhysicsState:
        substep = jax.vmap(self._substep)
        return jax.lax.fori_loop(0, self._substeps, lambda _, x: substep(x, controls), state)

    def _substep(self, state: PhysicsState, controls: Array) -> PhysicsState:
        data = self._blank.replace(
            qpos=state.qpos, qvel=state.qvel, qacc_warmstart=state.warm_start, ctrl=controls
        )
        data = mjx.step(self._model, data)
        return PhysicsState(data.qpos, data.qvel, data.qacc_warmstart, data.xpos[self._torso])
