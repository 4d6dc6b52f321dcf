"""MuJoCo Warp, through MJX: physics in kernels written for NVIDIA GPUs. It also runs on a CPU."""

import jax
import jax.numpy as jnp
import warp
from jax import Array
from mujoco.mjx.third_party.mujoco_warp import OverflowType

from costa_jax.envs_mjx.constants import with_constants
from costa_jax.envs_mjx.mjx_model import mjx, put_model
from costa_jax.envs_mjx.robot import Fields, PhysicsState, Robot
from costa_jax.errors import InputError

# A solver that stops early, or a blow-up, has lost no contact.
_LOST = OverflowType.ALL & ~(
    OverflowType.ITERATIONS | OverflowType.LS_ITERATIONS | OverflowType.BADQACC
)


class WarpPhysics:
    """Contacts and constraints live in buffers of a fixed size, and an overflow is an error.

    A model's `<size nconmax njmax>` sets their sizes for one robot. Robots pool their contacts.
    """

    def __init__(self, robot: Robot) -> None:
        if jax.default_backend() == "tpu":
            raise InputError("Warp does not run on a TPU; use --backend mjx")
        warp.config.log_level = warp.LOG_WARNING  # It logs to standard output.
        model = robot.model
        self._robot = robot
        self._model = put_model(robot, "warp").tree_replace({"opt._impl.warn_overflow": 0})
        self._contacts = model.nconmax if model.nconmax > 0 else max(2 * model.ngeom, 16)
        rows = 4 * self._contacts + 2 * (model.nv + model.ntendon) + 6 * model.neq
        self._rows = model.njmax if model.njmax > 0 else rows

    def place(self, qpos: Array, qvel: Array) -> PhysicsState:
        data = jax.vmap(mjx.kinematics, (None, 0))(self._model, self._data(qpos=qpos))
        return PhysicsState(qpos, qvel, jnp.zeros_like(qvel), data.xpos[:, self._robot.torso_id])

    def step(
        self, state: PhysicsState, controls: Array, active: Array, fields: Fields | None = None
    ) -> PhysicsState:
        fields = with_constants(self._robot, fields or {})

        def step_one(fields: Fields, data: mjx.Data) -> mjx.Data:
            return mjx.step(self._model.replace(**fields), data)

        def substep(_: Array, data: mjx.Data) -> mjx.Data:
            return jax.vmap(step_one)(fields, data)

        data = self._data(
            qpos=state.qpos, qvel=state.qvel, qacc_warmstart=state.warm_start, ctrl=controls
        )
        data = jax.lax.fori_loop(0, self._robot.substeps, substep, data)
        lost = jnp.any(active & (data._impl.overflow & int(_LOST) != 0))
        jax.lax.cond(lost, lambda: jax.debug.callback(self._refuse), lambda: None)
        torso = data.xpos[:, self._robot.torso_id]
        return PhysicsState(data.qpos, data.qvel, data.qacc_warmstart, torso)

    def _data(self, **fields: Array) -> mjx.Data:
        contacts = self._contacts * len(fields["qpos"])
        with jax.ensure_compile_time_eval():
            blank = mjx.make_data(
                self._robot.model, impl="warp", naconmax=contacts, njmax=self._rows
            )
        return jax.vmap(lambda row: blank.replace(**row))(fields)

    def _refuse(self) -> None:
        raise InputError(
            f"Warp ran out of room for the contacts or constraints of {self._robot.model_file}; "
            f'give it more than <size nconmax="{self._contacts}" njmax="{self._rows}"/>'
        )
