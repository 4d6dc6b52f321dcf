"""MJX, a robot's model in its form, and what it cannot simulate."""

import contextlib
import copy
import io
from collections.abc import Iterator

import mujoco
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from costa_jax.envs_mjx.instruments import Instruments
from costa_jax.envs_mjx.state import PhysicsState
from costa_jax.errors import InputError, first_line

# Without the optional Warp package, the import prints to standard output.
with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
    from mujoco.mjx._src.support import contact_force_dim

__all__ = ["contact_force_dim", "engine_fields", "mjx", "prepared_model", "refusing"]

_Sensor = mujoco.mjtSensor


def prepared_model(instruments: Instruments, impl: str) -> mujoco.MjModel:
    """The instruments' model, less what we compute ourselves."""
    model = copy.copy(instruments.model)
    model.actuator_delay = 0
    if impl == "jax":  # It refuses a sensor of net force, so make those ones that no stage fills.
        model.sensor_needstage[instruments.contact_sensors] = mujoco.mjtStage.mjSTAGE_NONE
        model.sensor_reftype[instruments.contact_sensors] = mujoco.mjtObj.mjOBJ_UNKNOWN
        model.sensor_intprm[instruments.contact_sensors] = 0
    return model


def engine_fields(state: PhysicsState) -> dict[str, Array]:
    return {
        "qpos": state.qpos,
        "qvel": state.qvel,
        "qacc_warmstart": state.warm_start,
        "act": state.act,
    }


@contextlib.contextmanager
def refusing(instruments: Instruments, impl: str) -> Iterator[None]:
    """Refuse what MJX says that it lacks within the block, and what it would drop in silence."""
    try:
        for feature, present in _dropped(instruments, impl).items():
            if np.any(present):
                raise NotImplementedError(feature)
        yield
    except NotImplementedError as error:
        raise InputError(
            f"{'MJX' if impl == 'jax' else 'Warp'} cannot simulate "
            f"{instruments.robot.model_file} ({first_line(error)}); use --backend native"
        ) from error


def _dropped(instruments: Instruments, impl: str) -> dict[str, ArrayLike]:
    model = instruments.model
    read = bool(instruments.readings)  # Then the model has no other sensors.
    kinds = model.sensor_type if read else np.zeros(0)
    staged = model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4
    by_both = {
        "an actuator's delay under RK4": staged and model.actuator_delay,
        "a delay of an actuator with several controls": (
            model.nu != model.nactuator and model.actuator_delay
        ),
        "a sensor's delay or interval": read and model.sensor_history[:, 0],
        "a clock sensor": kinds == _Sensor.mjSENS_CLOCK,
        "plugins": model.npluginstate if impl == "warp" else model.nplugin,
        "plasticity": model.nplastic,
    }
    by_jax = {
        "actearly": model.actuator_actearly,
        "an actuator's damping": model.actuator_damping.any() or model.actuator_dampingpoly,
        "an actuator's armature": model.actuator_armature,
        "polynomial stiffness": model.jnt_stiffnesspoly.any() or model.tendon_stiffnesspoly,
        "polynomial damping": model.dof_dampingpoly.any() or model.tendon_dampingpoly,
        "a tactile sensor": kinds == _Sensor.mjSENS_TACTILE,
        "a rangefinder that gives more than a distance": (
            read and model.sensor_intprm[kinds == _Sensor.mjSENS_RANGEFINDER, 0] > 1
        ),
    }
    return by_both | (by_jax if impl == "jax" else {})
