"""MuJoCo's C engine behind a host callback: the fast back end on a CPU."""

import functools
import threading
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback
from mujoco.batch import Batch
from numpy.typing import ArrayLike

from costa_jax.envs_mjx.robot import Fields, PhysicsState, Robot

_Names = tuple[str, ...]
_BLOW_UPS = [
    int(mujoco.mjtWarning.mjWARN_BADQPOS),
    int(mujoco.mjtWarning.mjWARN_BADQVEL),
    int(mujoco.mjtWarning.mjWARN_BADQACC),
]


class NativePhysics:
    """Each call writes the whole state into the engine, so the callbacks are pure.

    Every operand of a callback costs a transfer, so states travel as one packed array.
    """

    def __init__(self, robot: Robot) -> None:
        self._model = model = robot.model
        self._torso = robot.torso_id
        self._substeps = robot.substeps
        self._ends = np.cumsum([model.nq, model.nv, model.nv]).tolist()
        self._columns = list(map(slice, [0, *self._ends], [*self._ends, None]))
        self._batches: dict[tuple[int, _Names], tuple[Batch, list[np.ndarray]]] = {}
        self._lock = threading.Lock()  # A Batch must not be used from two threads at once.

    def place(self, qpos: Array, qvel: Array) -> PhysicsState:
        return self._on_host(_forward, (), qpos, qvel, jnp.zeros_like(qvel))

    def step(
        self, state: PhysicsState, controls: Array, active: Array, fields: Fields | None = None
    ) -> PhysicsState:
        fields = fields or {}
        names = tuple(fields)
        values = [fields[name].reshape(len(active), -1) for name in names]
        columns = (state.qpos, state.qvel, state.warm_start, active[:, None], controls, *values)
        return self._on_host(functools.partial(_advance, self._substeps, names), names, *columns)

    def _on_host(
        self, run: Callable[[Batch, np.ndarray], None], names: _Names, *columns: Array
    ) -> PhysicsState:
        def simulate(packed: ArrayLike) -> np.ndarray:
            rows = np.asarray(packed)
            *state, rest = (rows[:, columns] for columns in self._columns)
            with self._lock:
                batch, views = self._batch(len(rows), names)
                for view, values in zip(views[:-1], state, strict=True):
                    view[...] = values
                run(batch, rest)
                return np.concatenate(views, axis=1, dtype=np.float32)

        def simulate_in_place(_: object, out: ArrayLike, packed: ArrayLike) -> None:
            np.asarray(out)[...] = simulate(packed)

        packed = jnp.concatenate(columns, axis=1, dtype=jnp.float32)
        result = jax.ShapeDtypeStruct((len(packed), self._ends[-1] + 3), jnp.float32)
        # `pure_callback` makes JAX arrays of its operands, which costs several robots' steps.
        state = jax.lax.platform_dependent(
            packed,
            cpu=buffer_callback(simulate_in_place, result),
            default=functools.partial(jax.pure_callback, simulate, result),
        )
        return PhysicsState(*jnp.split(state, self._ends, 1))

    def _batch(self, size: int, names: _Names) -> tuple[Batch, list[np.ndarray]]:
        """The engine for so many robots that differ so, and live views of their `PhysicsState`."""
        if (size, names) not in self._batches:
            batch = Batch(self._model, size)
            views = [batch.qpos, batch.qvel, batch.qacc_warmstart, batch.xpos[:, self._torso]]
            self._batches[size, names] = batch, views
        return self._batches[size, names]


def _forward(batch: Batch, _: np.ndarray) -> None:
    batch.forward(stage=mujoco.mjtStage.mjSTAGE_POS)


def _advance(substeps: int, names: _Names, batch: Batch, inputs: np.ndarray) -> None:
    """A row of `inputs` is whether it is active, the controls, and the named fields' values."""
    controls_end = 1 + batch.model.nu
    if names:
        _vary(batch, names, inputs[:, controls_end:])
    batch.ctrl = inputs[:, 1:controls_end]
    batch.warning[...] = 0
    batch.step(inputs[:, 0] > 0, nstep=substeps)
    # The engine resets a simulation that blows up, which would pass for an ordinary step.
    batch.qpos[batch.warning[:, _BLOW_UPS, 1].any(axis=1)] = np.nan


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
