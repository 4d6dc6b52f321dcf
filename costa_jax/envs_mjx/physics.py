"""The contract that both physics back ends meet, and the robot models that they share."""

from importlib.resources import files
from typing import Protocol

import mujoco
import numpy as np
from jax import Array

from costa_jax.envs_mjx.spec import PhysicsState, Robot


class Physics(Protocol):
    """Pure functions over one leading batch axis."""

    def place(self, qpos: Array, qvel: Array) -> PhysicsState:
        """The state at these positions and velocities."""

    def step(self, state: PhysicsState, action: Array, active: Array) -> PhysicsState:
        """Advance by one environment step. Rows that are not `active` may hold anything."""


def load_model(robot: Robot) -> mujoco.MjModel:
    xml = files("gymnasium").joinpath("envs/mujoco/assets", robot.model_file).read_text("utf-8")
    spec = mujoco.MjSpec.from_string(xml)
    _list_floor_contacts(spec)
    # One robot is one island, and searching for others takes a tenth of a cheetah's step.
    spec.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
    # MuJoCo warns about this deprecated attribute, so we make the calls that replace it.
    total_mass, spec.compiler.settotalmass = spec.compiler.settotalmass, -1
    model = spec.compile()
    if total_mass > 0:
        mujoco.mj_setTotalmass(model, total_mass)
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def _list_floor_contacts(spec: mujoco.MjSpec) -> None:
    """Gymnasium's robots touch only the floor. Listing those pairs saves searching for them.

    A pair gets the parameters that MuJoCo would mix from two geoms of equal priority.
    """
    floor = spec.geom("floor")
    for index, geom in enumerate(spec.geoms):
        geom.contype = geom.conaffinity = 0
        if geom.name != floor.name:
            geom.name = geom.name or f"geom_{index}"
            spec.add_pair(
                geomname1=floor.name,
                geomname2=geom.name,
                condim=max(floor.condim, geom.condim),
                friction=np.maximum(floor.friction, geom.friction)[[0, 0, 1, 2, 2]],
                solref=(floor.solref + geom.solref) / 2,
                solimp=(floor.solimp + geom.solimp) / 2,
                margin=floor.margin + geom.margin,
            )
