"""Finding what a model uses that a back end is not known to simulate. It does not import MJX."""

import copy
import functools
import re
from collections.abc import Iterator

import mujoco
import numpy as np

from costa_jax.envs_mjx.physics.known import ENUMS, INERT, KNOWN, Known
from costa_jax.envs_mjx.physics.reach import allowed_pairs, can_meet
from costa_jax.envs_mjx.sensors import Sensors
from costa_jax.errors import InputError

_Disable = mujoco.mjtDisableBit
_Enable = mujoco.mjtEnableBit
_Sensor = mujoco.mjtSensor
# These flags only fill arrays that no step and no sensor depends on.
_DIAGNOSTICS = int(_Enable.mjENBL_ENERGY) | int(_Enable.mjENBL_FWDINV)
_DIAGNOSTICS |= int(_Enable.mjENBL_INVDISCRETE)
# A minimal model. The last row of each of its arrays is that field's default.
_PLAIN = """<mujoco>
  <worldbody>
    <geom name="a" size="1"/>
    <body><joint name="j"/><geom name="b" size="1"/><site/></body>
  </worldbody>
  <contact><pair geom1="a" geom2="b"/></contact>
  <equality><joint joint1="j"/></equality>
  <tendon><fixed><joint joint="j" coef="1"/></fixed></tendon>
  <actuator><motor joint="j"/></actuator>
  <sensor><jointpos joint="j"/></sensor>
</mujoco>"""


class UnsimulatedError(InputError):
    """A back end would not move this robot as the C engine does."""

    def __init__(self, fault: str) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        return f"{self.fault}; use --backend native"


def refusal(sensors: Sensors, backend: str, cause: str) -> UnsimulatedError:
    engine = "Warp" if backend == "warp" else "MJX"
    return UnsimulatedError(f"{engine} cannot simulate {sensors.robot.model_file} ({cause})")


def require_known(sensors: Sensors, backend: str) -> None:
    model = without_unread(sensors)
    known = KNOWN[backend]
    causes = [*_unknown(model, known), *_unknown_pairs(model, known), *_lacking(model, backend)]
    if causes:
        more = f" and {len(causes) - 3} more" if len(causes) > 3 else ""
        raise refusal(sensors, backend, ", ".join(causes[:3]) + more)


def without_unread(sensors: Sensors) -> mujoco.MjModel:
    """A copy of the model with defaults for whatever changes no step and no reading."""
    model = copy.copy(sensors.model)
    model.opt.enableflags &= ~_DIAGNOSTICS
    if not sensors.readings:  # Otherwise it has only the sensors that are read.
        for name, default in _defaults().items():
            if name.startswith("sensor_") and name not in ("sensor_adr", "sensor_user"):
                getattr(model, name)[...] = default
        model.sensor_type = _Sensor.mjSENS_SUBTREECOM  # Of the world, which every model has.
        model.sensor_objtype = mujoco.mjtObj.mjOBJ_BODY
    if mujoco.mjtObj.mjOBJ_CAMERA not in (*model.sensor_objtype, *model.sensor_reftype):
        model.cam_distortion = 0
    if not (model.opt.density or model.opt.viscosity):
        model.geom_fluid = 0
    return model


def _settings(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    """Every array of the model, and each option as an array of one row."""
    arrays = {name: getattr(model, name) for name in dir(model) if not name.startswith("_")}
    options = {name: getattr(model.opt, name) for name in dir(model.opt) if name[0] != "_"}
    return {name: x for name, x in arrays.items() if isinstance(x, np.ndarray)} | {
        name: np.array([x]) for name, x in options.items() if not callable(x)
    }


@functools.cache
def _defaults() -> dict[str, np.ndarray]:
    plain = _settings(mujoco.MjModel.from_xml_string(_PLAIN))
    return {name: rows[-1].copy() for name, rows in plain.items() if rows.size}


def _unknown(model: mujoco.MjModel, known: Known) -> Iterator[str]:
    defaults = _defaults()
    for name, rows in _settings(model).items():
        if not rows.size or name in known.fields or re.fullmatch(INERT, name):
            continue
        if name in known.choices:
            values = set(rows.tolist())
            if name.endswith("flags"):
                values = {rows.item() & 1 << bit for bit in range(31)} - {0}
            yield from (ENUMS[name](x).name for x in sorted(values - known.choices[name]))
        elif name not in defaults or np.any(rows != defaults[name]):
            yield name


def _unknown_pairs(model: mujoco.MjModel, known: Known) -> Iterator[str]:
    off = int(_Disable.mjDSBL_CONTACT) | int(_Disable.mjDSBL_CONSTRAINT)
    if known.pairs is None or model.opt.disableflags & off:
        return
    shapes = [mujoco.mjtGeom(x).name.removeprefix("mjGEOM_").lower() for x in model.geom_type]
    found: set[tuple[str, str]] = set()
    for geoms in allowed_pairs(model):
        first, second = (shapes[x] for x in sorted(geoms, key=model.geom_type.__getitem__))
        if (first, second) not in known.pairs | found and can_meet(model, *geoms):
            found.add((first, second))
            yield f"{first}-{second} contacts"


def _lacking(model: mujoco.MjModel, backend: str) -> list[str]:
    """The combinations of features that a back end lacks, though it has each alone."""
    integrator = model.opt.integrator
    delays = model.actuator_delay.any()
    rangefinders = model.sensor_type == _Sensor.mjSENS_RANGEFINDER
    faults = {
        "an actuator's delay under RK4": delays and integrator == mujoco.mjtIntegrator.mjINT_RK4,
        "a delay of an actuator with several controls": delays and model.nu != model.nactuator,
        "a rangefinder that gives more than a distance": (
            backend == "mjx" and np.any(model.sensor_intprm[rangefinders, 0] > 1)
        ),
    }
    return [fault for fault, present in faults.items() if present]
