"""MuJoCo Warp, through MJX: physics in kernels written for NVIDIA GPUs. It also runs on a CPU."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import warp
from jax import Array
from mujoco.mjx.third_party.mujoco_warp import OverflowType

from costa_jax.envs_mjx.physics.constants import with_constants
from costa_jax.envs_mjx.physics.delays import Delays
from costa_jax.envs_mjx.physics.mjx_model import engine_fields, mjx, prepared_model, refusing
from costa_jax.envs_mjx.robot import Fields
from costa_jax.envs_mjx.sensors import Sensors
from costa_jax.envs_mjx.state import Extras, PhysicsState
from costa_jax.errors import InputError

# Overflows that lose contacts. A solver that stops early, or a blow-up, loses none.
_LOST = OverflowType.ALL & ~(
    OverflowType.ITERATIONS | OverflowType.LS_ITERATIONS | OverflowType.BADQACC
)
_SENSOR_MASKS = ("sensor_plain_types", "sensor_maybe_plain_types")


def _as_int32(mask: int) -> int:
    """MJX passes masks of sensor types in 32 bits. A negative one has all the higher bits set.

    They only let Warp skip work, so too many bits do no harm.
    """
    return mask if mask < 2**31 else mask % 2**31 - 2**31


class WarpPhysics:
    """Contacts and constraints live in buffers of a fixed size, and an overflow is an error.

    A model's `<size nconmax njmax>` sets their sizes for one robot. Robots pool their contacts.
    """

    def __init__(self, sensors: Sensors) -> None:
        if jax.default_backend() == "tpu":
            raise InputError("Warp does not run on a TPU; use --backend mjx")
        warp.config.log_level = warp.LOG_WARNING  # It logs to standard output.
        self._sensors = sensors
        self._robot = sensors.robot
        self._prepared = model = prepared_model(sensors, "warp")
        with refusing(sensors, "warp"):
            put = mjx.put_model(model, impl="warp")
        masks = {f"_impl.{name}": _as_int32(getattr(put._impl, name)) for name in _SENSOR_MASKS}
        self._model = put.tree_replace({"opt._impl.warn_overflow": 0, **masks})
        self._delays = Delays(sensors.model, self._robot.substeps)
        self._contacts = model.nconmax if model.nconmax > 0 else max(2 * model.ngeom, 16)
        rows = 4 * self._contacts + 2 * (model.nv + model.ntendon) + 6 * model.neq
        self._rows = model.njmax if model.njmax > 0 else rows

    def place(self, qpos: Array, qvel: Array, fields: Fields | None = None) -> PhysicsState:
        state, controls = self._sensors.unmeasured(qpos, qvel)
        fields = with_constants(self._robot, fields or {})
        data = self._derived(fields, self._data(state, controls))
        extras = {**state.extras, "memory": self._delays.first(controls)}
        return self._state(state.dynamics, data, extras)

    def step(
        self, state: PhysicsState, controls: Array, active: Array, fields: Fields | None = None
    ) -> PhysicsState:
        fields = with_constants(self._robot, fields or {})
        acting, past = self._delays.hold(state.extras.get("memory"), controls)
        columns = np.array(self._sensors.during, int)

        def substep(data: mjx.Data, controls: Array) -> tuple[mjx.Data, Array]:
            data = self._on_each(mjx.step, fields, data.replace(ctrl=controls))
            return data, data.sensordata[:, columns]

        start = self._data(state, controls)
        data, during = jax.lax.scan(substep, start, acting[:, :-1].swapaxes(0, 1))
        kept = (data.qpos, data.qvel, data.qacc_warmstart)
        overflow = data._impl.overflow
        if self._sensors.is_current:
            data = self._derived(fields, data.replace(ctrl=acting[:, -1]))
        lost = jnp.any(active & ((overflow | data._impl.overflow) & int(_LOST) != 0))
        jax.lax.cond(lost, lambda: jax.debug.callback(self._refuse), lambda: None)
        during = jax.lax.collapse(during.swapaxes(0, 1), 1)
        return self._state(kept, data, {"memory": past, "during": during})

    def _derived(self, fields: Fields, data: mjx.Data) -> mjx.Data:
        return self._on_each(mjx.forward if self._sensors.now else mjx.kinematics, fields, data)

    def _on_each(self, run: Callable[..., mjx.Data], fields: Fields, data: mjx.Data) -> mjx.Data:
        return jax.vmap(lambda own, row: run(self._model.replace(**own), row))(fields, data)

    def _state(self, kept: tuple[Array, ...], data: mjx.Data, extras: Extras) -> PhysicsState:
        sensors = self._sensors
        now = data.sensordata[:, np.array(sensors.now, int)]
        basics = (*kept, data.xpos[:, sensors.torso_id])
        return sensors.state(basics, **{**extras, "act": data.act, "now": now})

    def _data(self, state: PhysicsState, controls: Array) -> mjx.Data:
        contacts = self._contacts * len(controls)
        with jax.ensure_compile_time_eval():
            blank = mjx.make_data(self._prepared, impl="warp", naconmax=contacts, njmax=self._rows)
        return jax.vmap(lambda row: blank.replace(**row))(engine_fields(state) | {"ctrl": controls})

    def _refuse(self) -> None:
        raise InputError(
            f"Warp ran out of room for the contacts or constraints of {self._robot.model_file}; "
            f'give it more than <size nconmax="{self._contacts}" njmax="{self._rows}"/>'
        )
