"""Actuators' delays for MJX, which ignores them, and for Warp, whose clock is float32.

Time steps are equal, so a delayed control is a fixed weighted sum of the latest ones.
"""

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array


class Delays:
    """A `past` is the controls of the latest substeps, oldest first: [robot, age * control]."""

    def __init__(self, model: mujoco.MjModel, substeps: int) -> None:
        self._substeps = substeps
        self._depth = model.actuator_history[model.actuator_delay > 0, 0].max(initial=0)
        self._weights = np.float32(_weights(model, self._depth))

    def first(self, controls: Array) -> Array:
        """The `past` of robots that have always had these controls [robot, control]."""
        return jnp.tile(controls, self._depth)

    def hold(self, past: Array | None, controls: Array) -> tuple[Array, Array]:
        """A step's delayed controls [robot, substep + 1, control], and the next `past`."""
        held = jnp.repeat(controls[:, None], self._substeps + 1, axis=1)
        if past is None:
            return held, self.first(controls)
        line = jnp.hstack([past.reshape(len(past), self._depth, -1), held])
        windows = np.arange(self._substeps + 1)[:, None] + np.arange(self._depth + 1)
        acting = jnp.sum(line[:, windows] * self._weights, axis=2)
        return acting, line[:, self._substeps : -1].reshape(past.shape)


def _weights(model: mujoco.MjModel, depth: int) -> np.ndarray:
    """The C engine's impulse responses [age, control], from the oldest age to the present."""
    data = mujoco.MjData(model)
    weights = np.zeros((depth + 1, model.nu))
    weights[-1] = 1
    for actuator in np.flatnonzero(model.actuator_delay > 0):
        samples = model.actuator_history[actuator, 0]
        times = model.opt.timestep * np.arange(-samples, 0)
        weights[-1, actuator] = 0
        for age, impulse in enumerate(np.eye(samples), depth - samples):
            mujoco.mj_initCtrlHistory(model, data, actuator, times, impulse[:, None])
            interpolation = model.actuator_history[actuator, 1]
            (weights[age, actuator],) = mujoco.mj_readCtrl(
                model, data, actuator, 0, np.zeros(1), interpolation
            )
    return weights
