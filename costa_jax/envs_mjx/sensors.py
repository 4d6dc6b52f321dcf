"""Finding what a task's functions read, and giving the model exactly the sensors for that."""

import copy
import difflib
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from costa_jax.datasets.transition import AnyArray
from costa_jax.envs_mjx.robot import Robot
from costa_jax.envs_mjx.state import Extras, Kind, Motion, PhysicsState, Reading
from costa_jax.errors import InputError

_Sensor = mujoco.mjtSensor
_Object = mujoco.mjtObj
_FRAME = (
    _Sensor.mjSENS_FRAMEPOS,
    _Sensor.mjSENS_FRAMEQUAT,
    _Sensor.mjSENS_FRAMELINVEL,
    _Sensor.mjSENS_FRAMEANGVEL,
)
_NET_FORCE = (1 << int(mujoco.mjtConDataField.mjCONDATA_FORCE), 3, 1)  # data, reduce and num
# Where each kind of reading looks for its name.
_PARTS = {
    "sensor": ["sensor"],
    "actuator_force": ["actuator"],
    "contact_force": ["body", "geom"],
    "site": ["site"],
    "body": ["body"],
}


@dataclass(frozen=True, eq=False)
class Probe:
    """Records which readings are taken from its `motion`, and returns zeros for them.

    No two probes are equal, so a user's own `jit` cannot skip the recording by reusing a trace.
    """

    robot: Robot
    readings: set[Reading] = field(default_factory=set)

    @property
    def motion(self) -> Motion:
        rest, action, _ = self.robot.at_rest()
        state = replace(rest, extras={"act": jnp.zeros(self.robot.model.na)}, reader=self)
        return Motion(state, action, state)

    def read(self, extras: Extras, reading: Reading) -> Array:
        size = _size(self.robot.model, reading.kind, reading.name)
        self.readings.add(reading)
        return jnp.zeros((self.robot.substeps, size) if reading.during else size)


@dataclass(frozen=True)
class _Layout:
    """Where readings lie in the extras "now" [..., column] and "during" [..., substep * column]."""

    substeps: int
    places: tuple[tuple[Reading, int, int], ...]

    def read(self, extras: Extras, reading: Reading) -> Array:
        for known, start, end in self.places:
            if known == reading and reading.during:
                during = extras["during"]
                return during.reshape(*during.shape[:-1], self.substeps, -1)[..., start:end]
            if known == reading:
                return extras["now"][..., start:end]
        raise reading.missing()


class Sensors:
    """A robot's `model` as back ends step it.

    They keep the columns `now` of its `sensordata` at a step's end, and `during` at each substep.
    """

    def __init__(self, robot: Robot, readings: Iterable[Reading] = ()) -> None:
        self.robot = robot
        self.readings = sorted(readings)
        self.model = _fitted(robot, self.readings) if self.readings else _unfitted(robot.model)
        self.now: list[int] = []
        self.during: list[int] = []
        places = []
        for reading in self.readings:
            columns = self.during if reading.during else self.now
            start = len(columns)
            for settings in _sensors(robot.model, reading.kind, reading.name):
                sensor = self.model.sensor(settings["name"])
                columns += range(sensor.adr[0], sensor.adr[0] + sensor.dim[0])
            places.append((reading, start, len(columns)))
        self._layout = _Layout(robot.substeps, tuple(places)) if places else None

    @property
    def torso_id(self) -> int:
        return self.model.body(self.robot.torso).id

    @property
    def during_size(self) -> int:
        return len(self.during) * self.robot.substeps

    @property
    def contact_sensors(self) -> list[int]:
        """The ids of the sensors that were added for `contact_force`."""
        names = {x.name for x in self.readings if x.kind == "contact_force"}
        sensors = (next(_sensors(self.robot.model, "contact_force", x)) for x in sorted(names))
        return [self.model.sensor(settings["name"]).id for settings in sensors]

    @property
    def is_current(self) -> bool:
        """Whether a step ends with a pass that brings the torso and the readings up to date."""
        return bool(self.readings) or not self.robot._torso_lags

    def state(self, basics: Iterable[AnyArray], **extras: AnyArray) -> PhysicsState:
        """A state from its four basic fields, and the extras [..., size] that are not empty."""
        kept = {name: values for name, values in extras.items() if values.shape[-1]}
        return replace(PhysicsState(*basics), extras=dict(kept), reader=self._layout)

    def start(self) -> mujoco.MjData:
        """MuJoCo's data before any start noise, with the start's controls filling any delay."""
        model = self.model
        data = self.robot._posed(model)
        data.ctrl = self.robot._resting_controls
        for actuator in np.flatnonzero(model.actuator_history[:, 0]):
            controls = data.ctrl[model.actuator_ctrladr[actuator] :]
            shape = (model.actuator_history[actuator, 0], model.actuator_ctrlnum[actuator])
            samples = np.resize(controls[: shape[1]], shape)
            mujoco.mj_initCtrlHistory(model, data, actuator, None, samples)
        return data

    def unmeasured(self, qpos: Array, qvel: Array) -> tuple[PhysicsState, Array]:
        """First states [robot], still without torso and readings, and the controls at that time."""
        start = self.start()
        act, controls, torso, during = (
            jnp.tile(np.float32(row), (len(qpos), 1))
            for row in (start.act, start.ctrl, np.zeros(3), np.zeros(self.during_size))
        )
        basics = (jnp.asarray(qpos), jnp.asarray(qvel), jnp.zeros_like(qvel), torso)
        return self.state(basics, act=act, during=during), controls

    def held(self, data: mujoco.MjData) -> PhysicsState:
        """The engine's present state, as if it had lasted for a whole step."""
        if self.readings:
            mujoco.mj_forward(self.model, data)
        else:
            mujoco.mj_kinematics(self.model, data)
        basics = (data.qpos, data.qvel, data.qacc_warmstart, data.xpos[self.torso_id])
        return self.state(
            map(jnp.float32, basics),
            act=jnp.float32(data.act),
            now=jnp.float32(data.sensordata[self.now]),
            during=jnp.float32(np.tile(data.sensordata[self.during], self.robot.substeps)),
        )


def _unfitted(model: mujoco.MjModel) -> mujoco.MjModel:
    if model.nsensor:
        model = copy.copy(model)
        model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
    return model


def _fitted(robot: Robot, readings: list[Reading]) -> mujoco.MjModel:
    if pickle.dumps(robot.model) != pickle.dumps(robot._build()):
        raise InputError(
            f"the model of {robot.model_file} was changed after it was compiled, and readings "
            "would lose that; make the change in Robot(edit=...)"
        )
    wanted = {
        settings["name"]: settings
        for reading in readings
        for settings in _sensors(robot.model, reading.kind, reading.name)
    }

    def fit(spec: mujoco.MjSpec) -> None:
        spec.option.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
        for number, actuator in enumerate(spec.actuators):
            actuator.name = _actuator_name(robot.model, number)
        for sensor in list(spec.sensors):
            if sensor.name not in wanted:
                spec.delete(sensor)
        for settings in wanted.values():
            if "type" in settings:
                spec.add_sensor(**settings)

    return robot._build(fit)


def _sensors(model: mujoco.MjModel, kind: Kind, name: str) -> Iterator[dict[str, Any]]:
    """The sensors that make up a reading. One of the model's own needs only its name."""

    def sensor(sort: mujoco.mjtSensor, **settings: Any) -> dict[str, Any]:
        target = settings.get("objname") or settings["refname"]
        return {"name": f"{kind}({target}) {sort.name}", "type": sort, **settings}

    if kind == "sensor":
        yield {"name": name}
    elif kind == "actuator_force":
        for each in [name] if name else [_actuator_name(model, x) for x in range(model.nactuator)]:
            yield sensor(_Sensor.mjSENS_ACTUATORFRC, objtype=_Object.mjOBJ_ACTUATOR, objname=each)
    elif kind == "contact_force":
        # A contact sensor gives the force on its second object.
        part = mujoco.mju_str2Type(_part(model, kind, name))
        yield sensor(_Sensor.mjSENS_CONTACT, reftype=part, refname=name, intprm=_NET_FORCE)
    else:
        part = _Object.mjOBJ_SITE if kind == "site" else _Object.mjOBJ_XBODY
        yield from (sensor(sort, objtype=part, objname=name) for sort in _FRAME)


def _actuator_name(model: mujoco.MjModel, number: int) -> str:
    return mujoco.mj_id2name(model, _Object.mjOBJ_ACTUATOR, number) or f"actuator {number}"


def _size(model: mujoco.MjModel, kind: Kind, name: str) -> int:
    if (kind, name) == ("actuator_force", ""):
        return model.nout
    part = getattr(model, _part(model, kind, name))(name)
    if kind == "actuator_force":
        return model.actuator_outnum[part.id]
    if kind != "sensor":
        return 3 if kind == "contact_force" else 13
    if model.sensor_type[part.id] == _Sensor.mjSENS_USER:
        raise InputError(f"{name!r} is a user sensor, which nothing would fill")
    return model.sensor_dim[part.id]


def _part(model: mujoco.MjModel, kind: Kind, name: str) -> str:
    """Which sort of the model's parts has this name."""
    parts = {
        getattr(model, part)(number).name: part
        for part in reversed(_PARTS[kind])
        for number in range(getattr(model, f"n{part}"))
    }
    parts.pop("", None)
    if name not in parts:
        nearest = ", ".join(difflib.get_close_matches(str(name), parts, 4, cutoff=0))
        hint = f"the nearest are {nearest}" if parts else "it names none"
        raise InputError(f"the model has no {' or '.join(_PARTS[kind])} {name!r}; {hint}")
    return parts[name]
