"""MJX: physics inside the compiled graph, the fast back end on a GPU or TPU."""

import math

import jax
import jax.numpy as jnp
import mujoco
from jax import Array

from costa_jax.envs_mjx import mjx_step
from costa_jax.envs_mjx.constants import with_constants
from costa_jax.envs_mjx.mjx_model import mjx, put_model
from costa_jax.envs_mjx.robot import Fields, PhysicsState, Robot
from costa_jax.progress import notify

# On a CPU, jaxlib splits a batched factorisation of 200,000 operations or more over its thread
# pool and waits there. When as many run at once as there are cores, they wait for ever.
_CPU_OPERATIONS_PER_GROUP = 100_000
_MANY_CONTACTS = 100
_FEW_SEARCH_PASSES = 8


class MjxPhysics:
    """Runs at the highest matrix precision: an accelerator's default lets the simulation drift."""

    def __init__(self, robot: Robot) -> None:
        model = robot.model
        self._robot = robot
        self._torso = robot.torso_id
        self._substeps = robot.substeps
        self._model = put_model(robot, "jax")
        self._blank = mjx.make_data(model, impl="jax")
        self._cpu_group = max(_CPU_OPERATIONS_PER_GROUP // model.nv**3, 1)
        self._substep = mjx_step.step if mjx_step.serves(model) else mjx_step.stock_step
        if causes := _slowing(model, self._blank):
            notify(f"MJX is slow on {robot.model_file} because of {' and '.join(causes)}.")

    def place(self, qpos: Array, qvel: Array) -> PhysicsState:
        def place_one(qpos: Array, qvel: Array) -> PhysicsState:
            data = self._blank.replace(qpos=qpos, qvel=qvel)
            torso = mjx.kinematics(self._model, data).xpos[self._torso]
            return PhysicsState(qpos, qvel, jnp.zeros_like(qvel), torso)

        with jax.default_matmul_precision("highest"):
            return jax.vmap(place_one)(qpos, qvel)

    def step(
        self, state: PhysicsState, controls: Array, active: Array, fields: Fields | None = None
    ) -> PhysicsState:
        robots = (state, controls, dict(fields or {}))
        with jax.default_matmul_precision("highest"):
            if len(controls) <= self._cpu_group:
                return self._step_group(*robots)
            return jax.lax.platform_dependent(
                *robots, cpu=self._step_in_groups, default=self._step_group
            )

    def _step_in_groups(self, state: PhysicsState, controls: Array, fields: Fields) -> PhysicsState:
        robots = len(controls)
        groups = math.ceil(robots / self._cpu_group)
        shape = (groups, math.ceil(robots / groups))
        inputs = (state, controls, fields)
        grouped = jax.tree.map(lambda x: jnp.resize(x, (*shape, *x.shape[1:])), inputs)
        after = jax.lax.map(lambda group: self._step_group(*group), grouped)
        return jax.tree.map(lambda x: x.reshape(-1, x.shape[-1])[:robots], after)

    def _step_group(self, state: PhysicsState, controls: Array, fields: Fields) -> PhysicsState:
        fields = with_constants(self._robot, fields)

        @jax.vmap
        def substep(state: PhysicsState, controls: Array, fields: Fields) -> PhysicsState:
            model = self._model.replace(**fields)
            return self._substep(model, self._blank, self._torso, state, controls)

        return jax.lax.fori_loop(
            0, self._substeps, lambda _, state: substep(state, controls, fields), state
        )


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
