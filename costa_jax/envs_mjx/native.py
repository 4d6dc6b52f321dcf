"""MuJoCo's C engine behind a host callback: the fast back end on a CPU."""

import threading
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from mujoco.batch import Batch

from costa_jax.envs_mjx.spec import SUBSTEPS, PhysicsState

_BLOW_UPS = [
    int(mujoco.mjtWarning.mjWARN_BADQPOS),
    int(mujoco.mjtWarning.mjWARN_BADQVEL),
    int(mujoco.mjtWarning.mjWARN_BADQACC),
]


class NativePhysics:
    """Each call writes the whole state into the engine, so the callbacks are pure.

    Every operand of a callback costs a transfer, so states travel as one packed array.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._torso = model.body("torso").id
        self._ends = np.cumsum([model.nq, model.nv, model.nv])
        self._batches: dict[int, Batch] = {}
        self._lock = threading.Lock()  # A Batch must not be used from two threads at once.

    def place(self, qpos: Array, qvel: Array) -> PhysicsState:
        return self._on_host(_forward, qpos, qvel, jnp.zeros_like(qvel))

    def step(self, state: PhysicsState, action: Array, active: Array) -> PhysicsState:
        columns = (state.qpos, state.qvel, state.warm_start, action, active[:, None])
        return self._on_host(_advance, *columns)

    def _on_host(self, run: Callable[[Batch, np.ndarray], None], *columns: Array) -> PhysicsState:
        def callback(packed: Array) -> np.ndarray:
            qpos, qvel, warm_start, rest = np.split(np.asarray(packed), self._ends, axis=1)
            with self._lock:
                batch = self._batch(len(qpos))
                batch.qpos, batch.qvel, batch.qacc_warmstart = qpos, qvel, warm_start
                run(batch, rest)
                state = (batch.qpos, batch.qvel, batch.qacc_warmstart, batch.xpos[:, self._torso])
                return np.concatenate(state, axis=1, dtype=np.float32)

        packed = jnp.concatenate(columns, axis=1, dtype=jnp.float32)
        result = jax.ShapeDtypeStruct((len(packed), int(self._ends[-1]) + 3), jnp.float32)
        return PhysicsState(*jnp.split(jax.pure_callback(callback, result, packed), self._ends, 1))

    def _batch(self, size: int) -> Batch:
        if size not in self._batches:
            self._batches[size] = Batch(self._model, size)
            self._batches[size].bind("xpos")  # Only bound fields are copied out.
        return self._batches[size]


def _forward(batch: Batch, _: np.ndarray) -> None:
    batch.forward(stage=mujoco.mjtStage.mjSTAGE_POS)


def _advance(batch: Batch, action_and_active: np.ndarray) -> None:
    batch.ctrl = action_and_active[:, :-1]
    batch.warning[...] = 0
    batch.step(action_and_active[:, -1] > 0, nstep=SUBSTEPS)
    # The engine resets a simulation that blows up, which would pass for an ordinary step.
    batch.qpos[batch.warning[:, _BLOW_UPS, 1].any(axis=1)] = np.nan
