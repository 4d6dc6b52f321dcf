"""Comparing a back end with the C engine, one step from each of a batch of driven states."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np

from costa_jax.envs_mjx.physics.delays import Delays
from costa_jax.envs_mjx.robot import Fields
from costa_jax.envs_mjx.sensors import Sensors
from costa_jax.envs_mjx.state import PhysicsState

EPISODES = 8
_STATES = 8  # States per episode.
_HOLD = 40  # Physics steps between two states.
_RELATIVE = 1e-3  # The tolerance, as a share of a quantity's size.
_ABSOLUTE = 1e-3
_MOST_APART = 0.05  # The share of states that may differ, since a contact can begin a substep off.


class Cases(NamedTuple):
    """Test cases. Every array leads with the state axis."""

    before: PhysicsState
    controls: np.ndarray
    fields: Fields
    expected: dict[str, np.ndarray]  # NaN where the C engine blew up.


def difference(step: Callable[..., PhysicsState], sensors: Sensors, fields: Fields) -> str:
    """A description of how a back end's step differs, or "". `fields` are [episode, ...]."""
    cases = driven(sensors, fields)
    gaps = errors(step, sensors, cases)
    sound = np.isfinite(cases.expected["qvel"]).all(axis=1)
    if not sound.any():
        return "the C engine blows up on it, so the two cannot be compared"
    for name, gap in gaps.items():
        apart = ~(gap[sound] <= 1).all(axis=1)
        if apart.mean() > _MOST_APART:
            return (
                f"after one step, {name} differs from the C engine's in {apart.sum()} of "
                f"{sound.sum()} states"
            )
    return ""


def errors(
    step: Callable[..., PhysicsState], sensors: Sensors, cases: Cases
) -> dict[str, np.ndarray]:
    """Each quantity's error [state, column], in tolerances."""
    active = np.isfinite(cases.expected["qvel"]).all(axis=1)
    after = jax.device_get(jax.jit(step)(cases.before, cases.controls, active, cases.fields))
    found = _quantities(sensors, after)
    gaps = {}
    for name, expected in cases.expected.items():
        size = np.abs(np.nan_to_num(expected)).max(axis=1, keepdims=True)
        gaps[name] = np.abs(found[name] - expected) / (_ABSOLUTE + _RELATIVE * size)
    return gaps


def driven(sensors: Sensors, fields: Fields) -> Cases:
    """The C engine's states under controls that jump between their limits, and what follows."""
    model = copy.copy(sensors.model)
    start = sensors.start()
    ends = np.asarray(sensors.robot.controls(np.array([[-1.0], [1.0]])))  # type: ignore[arg-type]
    memory = np.asarray(Delays(model, sensors.robot.substeps).first(start.ctrl[None]))[0]
    rng = np.random.default_rng(0)

    def draw_controls() -> np.ndarray:
        share = np.clip(rng.uniform(-0.5, 1.5, model.nu), 0, 1)
        return (ends[0] + share * (ends[1] - ends[0])).astype(np.float32)

    rows = []
    with _silenced():
        for episode in range(EPISODES):
            for name, values in fields.items():
                getattr(model, name)[...] = values[episode]
            data = mujoco.MjData(model)
            if fields:
                mujoco.mj_setConst(model, data)
            mujoco.mj_copyData(data, model, start)
            _scatter(sensors, data, rng, episode / (EPISODES - 1))
            for number in range(_STATES):
                data.ctrl = draw_controls()
                mujoco.mj_step(model, data, _HOLD)
                if number % 4 == 3:
                    _push_to_a_limit(model, data, rng)
                data.time, data.history = start.time, start.history  # As in `memory`.
                data.ctrl = controls = draw_controls()
                before, after = _stepped(sensors, model, data, memory)
                rows.append((before, controls, after))
    before, controls, after = jax.tree.map(lambda *x: np.stack(x), *rows)
    own = {name: np.repeat(values, _STATES, axis=0) for name, values in fields.items()}
    return Cases(before, controls, own, _quantities(sensors, after))


def _scatter(
    sensors: Sensors, data: mujoco.MjData, rng: np.random.Generator, wildness: float
) -> None:
    """Perturb a start, from slightly at `wildness` 0 to a throw with joints at limits at 1."""
    model = sensors.model
    mujoco.mj_integratePos(
        model, data.qpos, sensors.robot._noise[1] * rng.normal(size=model.nv), 0.5
    )
    data.qvel += 2 * wildness * rng.normal(size=model.nv)
    for joint in _limited(model):
        place = model.jnt_qposadr[joint]
        data.qpos[place] += wildness * (rng.choice(model.jnt_range[joint]) - data.qpos[place])


def _push_to_a_limit(model: mujoco.MjModel, data: mujoco.MjData, rng: np.random.Generator) -> None:
    """Put one joint just past a limit, which servos would otherwise keep it from."""
    for joint in rng.permutation(_limited(model))[:1]:
        low, high = model.jnt_range[joint]
        data.qpos[model.jnt_qposadr[joint]] = low + rng.choice([-0.005, 1.005]) * (high - low)


def _limited(model: mujoco.MjModel) -> np.ndarray:
    return np.flatnonzero(model.jnt_limited & (model.jnt_type != mujoco.mjtJoint.mjJNT_BALL))


def _stepped(
    sensors: Sensors, model: mujoco.MjModel, data: mujoco.MjData, memory: np.ndarray
) -> tuple[PhysicsState, PhysicsState]:
    """The states before and after a step, which starts from numbers that float32 holds."""

    def state(during: Any) -> PhysicsState:
        basics = (data.qpos, data.qvel, data.qacc_warmstart, data.xpos[sensors.torso_id])
        extras = {"act": data.act, "now": data.sensordata[sensors.now], "memory": memory}
        held = sensors.state(basics, during=np.ravel(during), **extras)
        return jax.tree.map(lambda x: x.astype(np.float32).astype(float), held)

    before = state(np.zeros(sensors.during_size))
    data.qpos, data.qvel, data.act = before.qpos, before.qvel, before.act
    data.warning.number[:] = 0
    during = []
    for _ in range(sensors.robot.substeps):
        mujoco.mj_step(model, data)
        during.append(data.sensordata[sensors.during])
    if sensors.is_current:
        mujoco.mj_forward(model, data)
    after = state(during)
    return before, jax.tree.map(lambda x: x * np.nan, after) if data.warning.number.any() else after


def _quantities(sensors: Sensors, state: PhysicsState) -> dict[str, np.ndarray]:
    named = {"qvel": state.qvel, "qpos": state.qpos, "the torso": state.torso}
    named |= {"act": state.act} if sensors.model.na else {}
    named |= {str(reading): state._read(*reading) for reading in sensors.readings}
    return {name: np.reshape(values, (len(values), -1)) for name, values in named.items()}


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """The engine would print a blow-up, and log it to a file in the working directory."""
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)
