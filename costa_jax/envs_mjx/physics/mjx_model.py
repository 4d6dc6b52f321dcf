"""MJX, and a robot's model in its form."""

import contextlib
import io
from collections.abc import Iterator

import mujoco
from jax import Array

from costa_jax.envs_mjx.physics.features import refusal, without_unread
from costa_jax.envs_mjx.sensors import Sensors
from costa_jax.envs_mjx.state import PhysicsState
from costa_jax.errors import first_line

# Without the optional Warp package, the import prints to standard output.
with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
    from mujoco.mjx._src.passive import cable
    from mujoco.mjx._src.support import contact_force_dim, muscle_gain

    from costa_jax.envs_mjx.physics.colliders import exact_colliders

__all__ = [
    "cable",
    "contact_force_dim",
    "engine_fields",
    "exact_colliders",
    "mjx",
    "muscle_gain",
    "prepared_model",
    "refusing",
]


def prepared_model(sensors: Sensors, impl: str) -> mujoco.MjModel:
    """The sensors' model, without the delays and contact sensors that we compute ourselves."""
    model = without_unread(sensors)
    model.actuator_delay = 0
    if impl == "jax":  # MJX refuses net-force sensors, so turn them into ones that it skips.
        model.sensor_needstage[sensors.contact_sensors] = mujoco.mjtStage.mjSTAGE_NONE
        model.sensor_reftype[sensors.contact_sensors] = mujoco.mjtObj.mjOBJ_UNKNOWN
        model.sensor_intprm[sensors.contact_sensors] = 0
        model.numeric_data = -1  # MJX's `max_contact_points` and `max_geom_pairs` drop contacts.
    return model


def engine_fields(state: PhysicsState) -> dict[str, Array]:
    return {
        "qpos": state.qpos,
        "qvel": state.qvel,
        "qacc_warmstart": state.warm_start,
        "act": state.act,
    }


@contextlib.contextmanager
def refusing(sensors: Sensors, impl: str) -> Iterator[None]:
    """Around making a model and its data: refuse what MJX says that it lacks."""
    try:
        with exact_colliders():
            yield
    except NotImplementedError as error:
        raise refusal(sensors, impl, first_line(error)) from error
