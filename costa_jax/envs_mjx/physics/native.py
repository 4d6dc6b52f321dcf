"""MuJoCo's C engine behind a host callback: the fast back end on a CPU."""

import functools
import threading
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback
from mujoco.batch import Batch
from numpy.typing import ArrayLike

from costa_jax.datasets.transition import AnyArray
from costa_jax.envs_mjx.robot import Fields
from costa_jax.envs_mjx.sensors import Sensors
from costa_jax.envs_mjx.state import PhysicsState

_Names = tuple[str, ...]
# Runs the engine on the active rows, and gives the readings [row, substep * column] on the way.
_Run = Callable[[Batch, np.ndarray], np.ndarray]
_POSITIONS = int(mujoco.mjtStage.mjSTAGE_POS)
_BLOW_UPS = [
    int(mujoco.mjtWarning.mjWARN_BADQPOS),
    int(mujoco.mjtWarning.mjWARN_BADQVEL),
    int(mujoco.mjtWarning.mjWARN_BADQACC),
]


class _Engine(NamedTuple):
    """A batch, and live views [row, ...] of it."""

    batch: Batch
    kept: list[np.ndarray]  # qpos, qvel, the warm start and act.
    remembered: list[np.ndarray]
    torso: np.ndarray


class NativePhysics:
    """Each call writes the whole state into the engine, so the callbacks are pure.

    Every operand of a callback costs a transfer, so states travel as one packed array.
    """

    def __init__(self, sensors: Sensors) -> None:
        self._sensors = sensors
        self._model = model = sensors.model
        self._torso = sensors.torso_id
        self._substeps = sensors.robot.substeps
        self._stage = _last_stage(sensors)
        self._remembered = _remembered(model)
        start = sensors.start()
        memory = [np.reshape(getattr(start, name), (1, -1)) for name in self._remembered]
        self._first_memory = _to_digits(memory, 1)
        kept = [model.nq, model.nv, model.nv, model.na, self._first_memory.size]
        derived = [3, len(sensors.now), sensors.during_size]
        self._ends = np.cumsum(kept + derived).tolist()
        self._columns = list(map(slice, [0, *self._ends[:5]], [*self._ends[:5], None]))
        self._batches: dict[tuple[int, _Names], _Engine] = {}
        self._lock = threading.Lock()  # A Batch must not be used from two threads at once.

    def place(self, qpos: Array, qvel: Array, fields: Fields | None = None) -> PhysicsState:
        state, controls = self._sensors.unmeasured(qpos, qvel)
        memory = np.tile(self._first_memory, (len(qpos), 1))
        active = np.ones((len(qpos), 1))
        return self._on_host(
            self._settle, fields, *state.dynamics, state.act, memory, active, controls
        )

    def step(
        self, state: PhysicsState, controls: Array, active: Array, fields: Fields | None = None
    ) -> PhysicsState:
        extras = state.extras
        more = [extras[name] for name in ("act", "memory") if name in extras]
        return self._on_host(
            self._advance, fields, *state.dynamics, *more, active[:, None], controls
        )

    def _on_host(self, run: _Run, fields: Fields | None, *columns: AnyArray) -> PhysicsState:
        """The columns are the kept state, whether a row is active, and the controls."""
        fields = fields or {}
        names = tuple(fields)
        values = [fields[name].reshape(len(columns[0]), -1) for name in names]

        def simulate_in_place(_: object, out: ArrayLike, packed: ArrayLike) -> None:
            np.asarray(out)[...] = self._simulate(run, names, packed)

        packed = jnp.concatenate([*columns, *values], axis=1, dtype=jnp.float32)
        result = jax.ShapeDtypeStruct((len(packed), self._ends[-1]), jnp.float32)
        simulate = functools.partial(self._simulate, run, names)
        # `pure_callback` makes JAX arrays of its operands, which costs several robots' steps.
        state = jax.lax.platform_dependent(
            packed,
            cpu=buffer_callback(simulate_in_place, result),
            default=functools.partial(jax.pure_callback, simulate, result),
        )
        qpos, qvel, warm_start, act, memory, torso, now, during = jnp.split(
            state, self._ends[:-1], 1
        )
        basics = (qpos, qvel, warm_start, torso)
        return self._sensors.state(basics, act=act, memory=memory, now=now, during=during)

    def _simulate(self, run: _Run, names: _Names, packed: ArrayLike) -> np.ndarray:
        rows = np.asarray(packed)
        *state, memory, inputs = (rows[:, columns] for columns in self._columns)
        controls_end = 1 + self._model.nu
        with self._lock:
            batch, kept, remembered, torso = self._batch(len(rows), names)
            for view, values in zip(kept, state, strict=True):
                view[...] = values
            if remembered:
                _from_digits(memory, remembered)
            if names:
                _vary(batch, names, inputs[:, controls_end:])
            batch.ctrl = inputs[:, 1:controls_end]
            during = run(batch, inputs[:, 0] > 0)
            parts = [*kept, _to_digits(remembered, len(rows)) if remembered else memory, torso]
            if self._sensors.readings:
                parts += [batch.sensordata[:, self._sensors.now], during]
            return np.concatenate(parts, axis=1, dtype=np.float32)

    def _settle(self, batch: Batch, _: np.ndarray) -> np.ndarray:
        batch.forward(stage=max(self._stage, _POSITIONS))
        return self._nothing_during(batch)

    def _advance(self, batch: Batch, active: np.ndarray) -> np.ndarray:
        batch.warning[...] = 0
        during = self._nothing_during(batch)
        if columns := self._sensors.during:
            sensed = batch.rollout(self._substeps, record=["sensordata"], ids=active)["sensordata"]
            during[active] = sensed[..., columns].reshape(-1, during.shape[1])
            faults = batch.warning[..., 1]  # A rollout stops at any warning.
            batch.forward(active, self._stage)
        else:
            batch.step(active, self._substeps, self._stage)
            faults = batch.warning[:, _BLOW_UPS, 1]
        # The engine resets a simulation that blows up, which would pass for an ordinary step.
        batch.qpos[faults.any(axis=1)] = np.nan
        return during

    def _nothing_during(self, batch: Batch) -> np.ndarray:
        return np.zeros((batch.nsim, self._sensors.during_size))

    def _batch(self, size: int, names: _Names) -> _Engine:
        """The cached batch for `size` robots that differ in the fields `names`."""
        if (size, names) not in self._batches:
            batch = Batch(self._model, size)
            if self._sensors.readings:
                batch.bind("sensordata")  # A batch fills only what was bound before its call.
            self._batches[size, names] = _Engine(
                batch,
                [batch.qpos, batch.qvel, batch.qacc_warmstart, batch.act],
                [batch.bind(name).reshape(size, -1) for name in self._remembered],
                batch.xpos[:, self._torso],
            )
        return self._batches[size, names]


def _last_stage(sensors: Sensors) -> int:
    """How much of a forward pass a step ends with."""
    if not sensors.is_current:
        return int(mujoco.mjtStage.mjSTAGE_NONE)
    model = sensors.model
    stages = model.sensor_needstage.repeat(model.sensor_dim)[sensors.now]
    return int(stages.max(initial=_POSITIONS))


def _remembered(model: mujoco.MjModel) -> _Names:
    """The further fields of the engine's state that a step of this model depends on."""
    sizes = {
        "history": model.nhistory,
        "plugin_state": model.npluginstate,
        "plastic": model.nplastic,
    }
    names = tuple(name for name, size in sizes.items() if size)
    timed = names or model.nplugin or mujoco.mjtSensor.mjSENS_CLOCK in model.sensor_type
    return ("time", *names) if timed else ()


def _to_digits(views: list[np.ndarray], rows: int) -> np.ndarray:
    """Each float64 as four 16-bit digits, which float32 holds exactly.

    The engine finds a delayed sample by comparing times, so rounding them would move the delay.
    """
    return np.hstack([np.zeros((rows, 0)), *views]).view(np.uint16)


def _from_digits(digits: np.ndarray, views: list[np.ndarray]) -> None:
    numbers = digits.astype(np.uint16, order="C").view(np.float64)
    for view in views:
        view[...], numbers = np.hsplit(numbers, [view.shape[1]])


def _vary(batch: Batch, names: _Names, values: np.ndarray) -> None:
    """Give each robot its fields. Constants are derived again only where those have changed."""
    changed = np.zeros(len(values), bool)
    for name in names:
        field = batch.expand(name)
        own, values = np.hsplit(values, [field[0].size])
        changed |= np.any(field.reshape(own.shape) != own, axis=1)
        field[...] = own.reshape(field.shape)
    if changed.any():
        batch.set_const(changed)
