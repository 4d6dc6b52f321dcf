"""The contract that both physics back ends meet, and the robot models that they share."""

from importlib.resources import files
from typing import Protocol
from xml.etree import ElementTree

import mujoco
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
    root = ElementTree.fromstring(xml)
    # MuJoCo warns about this deprecated attribute, so we make the calls that replace it.
    total_mass = root.findall("compiler")[0].attrib.pop("settotalmass", None)
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(root, encoding="unicode"))
    # One robot is one island, and searching for others takes a tenth of a cheetah's step.
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
    if total_mass is not None:
        mujoco.mj_setTotalmass(model, float(total_mass))
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model
