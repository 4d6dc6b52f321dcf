"""A robot: a MuJoCo model, and how it is started and stepped."""

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from importlib.resources import files
from typing import Any, NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from costa_jax.errors import InputError

STEP_SECONDS = 0.05  # Of the built-in robots.
Fields = Mapping[str, Any]  # Arrays that replace the model's own, under MuJoCo's names.
# What may differ between the robots of a batch, on every back end.
VARIABLE_FIELDS = (
    "actuator_biasprm",
    "actuator_gainprm",
    "actuator_gear",
    "body_inertia",
    "body_mass",
    "dof_armature",
    "dof_damping",
    "geom_friction",
    "jnt_stiffness",
    "pair_friction",
)


class PhysicsState(NamedTuple):
    """One robot between steps."""

    qpos: Array
    qvel: Array
    warm_start: Array  # The solver's last acceleration.
    torso: Array  # As the engine leaves it after the last substep, with no extra forward pass.


class Motion(NamedTuple):
    """One step of one robot."""

    before: PhysicsState
    action: Array
    after: PhysicsState


@dataclass(frozen=True)
class Robot:
    """The model in an MJCF file. An action in [-1, 1] spans each actuator's `ctrlrange`."""

    model_file: str | os.PathLike[str]
    _: KW_ONLY
    torso: str | int = 1  # The body whose position the rules see. Number 0 is the world.
    substeps: int = 5
    start_noise: float = 0.1
    has_fallen: Callable[[PhysicsState], ArrayLike] = lambda _: False

    @functools.cached_property
    def model(self) -> mujoco.MjModel:
        try:
            model = self._compile()
            model.body(self.torso)
        except (ValueError, KeyError, IndexError) as error:
            raise InputError(f"cannot use the model {self.model_file}: {error}") from error
        # A `PhysicsState` is all that is kept between steps.
        faults = {
            "has no actuators": not model.nu,
            "has actuators with dynamics, which are not supported": model.na,
            "has mocap bodies, which are not supported": model.nmocap,
            f"needs at least 1 substep, not {self.substeps}": self.substeps < 1,
        }
        for fault, present in faults.items():
            if present:
                raise InputError(f"the robot of {self.model_file} {fault}")
        return model

    @property
    def action_size(self) -> int:
        return self.model.nu

    @property
    def step_seconds(self) -> float:
        return self.substeps * self.model.opt.timestep

    @property
    def torso_id(self) -> int:
        return self.model.body(self.torso).id

    @property
    def resting_pose(self) -> mujoco.MjData:
        data = mujoco.MjData(self.model)
        mujoco.mj_kinematics(self.model, data)
        return data

    def at_rest(self) -> Motion:
        """A step in which the robot stays in the model's own pose."""
        still = jnp.zeros(self.model.nv)
        torso = jnp.float32(self.resting_pose.xpos[self.torso_id])
        state = PhysicsState(jnp.float32(self.model.qpos0), still, still, torso)
        return Motion(state, jnp.zeros(self.model.nu), state)

    def controls(self, action: Array) -> Array:
        limited = self.model.actuator_ctrllimited.astype(bool)[:, None]
        low, high = np.where(limited, self.model.actuator_ctrlrange, [-1, 1]).T.astype(np.float32)
        return (high + low) / 2 + (high - low) / 2 * action

    def _compile(self) -> mujoco.MjModel:
        return mujoco.MjModel.from_xml_path(os.fspath(self.model_file))


@dataclass(frozen=True)
class GymnasiumRobot(Robot):
    """One of Gymnasium's assets, with shortcuts that hold for those alone."""

    def _compile(self) -> mujoco.MjModel:
        xml = files("gymnasium") / "envs/mujoco/assets" / os.fspath(self.model_file)
        spec = mujoco.MjSpec.from_string(xml.read_text("utf-8"))
        _list_floor_contacts(spec)
        # One robot is one island, and searching for others takes a tenth of a cheetah's step.
        spec.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
        # MuJoCo warns about this deprecated attribute, so we make the calls that replace it.
        total_mass = spec.compiler.settotalmass
        spec.compiler.settotalmass = -1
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
