"""A robot: a MuJoCo model, and how it is started and stepped."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from fnmatch import fnmatchcase
from importlib.resources import files
from typing import Any, ClassVar

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from costa_jax.envs_mjx.state import Motion, PhysicsState
from costa_jax.errors import InputError
from costa_jax.scripts import describe_error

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
Edit = Callable[[mujoco.MjSpec], object]
PerPart = float | Sequence[float] | Mapping[str, float]
_IPC = int(mujoco.mjtEnableBit.mjENBL_IPC)
_SLEEP = int(mujoco.mjtEnableBit.mjENBL_SLEEP)


@dataclass(frozen=True)
class Robot:
    """A MuJoCo model, and how it is started and stepped.

    `start_noise` and `action_scale` each take one number, a list, or a dictionary by name, whose
    keys may have wildcards.

    Attributes:
        model_file: The MJCF file.
        torso: The name or number of the body whose position is `state.torso`. The world is 0.
        substeps: Physics steps per action.
        start_noise: By joint, the bound of uniform noise on the first positions, and the deviation
            of normal noise on the first velocities.
        has_fallen: `has_fallen(state)` says whether the episode terminates, which costs at least 1.
        keyframe: The name or number of the start pose. By default it is `qpos0`.
        action_scale: By actuator, the largest offset that an action adds to the start pose's
            controls. By default, [-1, 1] spans each actuator's `ctrlrange`.
        edit: `edit(spec)` changes the model's `mujoco.MjSpec` before it is compiled.
    """

    model_file: str | os.PathLike[str]
    _: KW_ONLY
    torso: str | int = 1
    substeps: int = 5
    start_noise: PerPart = field(default=0.1, hash=False)
    has_fallen: Callable[[PhysicsState], ArrayLike] = lambda _: False
    keyframe: str | int | None = None
    action_scale: PerPart | None = field(default=None, hash=False)
    edit: Edit | None = None

    # Whether `torso` is left as the engine's last substep found it, with no pass to update it.
    _torso_lags: ClassVar[bool] = False

    @functools.cached_property
    def model(self) -> mujoco.MjModel:
        """The compiled MuJoCo model."""
        model = self._build()
        faults = {
            "has no actuators": not model.nu,
            "has mocap bodies, which are not supported": model.nmocap,
            "has IPC contacts, which are not supported": model.opt.enableflags & _IPC,
            f"needs at least 1 substep, not {self.substeps}": self.substeps < 1,
        }
        for fault, present in faults.items():
            if present:
                raise InputError(f"the robot of {self.model_file} {fault}")
        return model

    @property
    def action_size(self) -> int:
        """The length of an action."""
        return self.model.nu

    @property
    def step_seconds(self) -> float:
        """The simulated time of one action."""
        return self.substeps * self.model.opt.timestep

    @property
    def torso_id(self) -> int:
        """The torso's body id in the MuJoCo model."""
        return self.model.body(self.torso).id

    @property
    def resting_pose(self) -> mujoco.MjData:
        """MuJoCo's data at the start pose, without noise."""
        data = self._posed(self.model)
        mujoco.mj_kinematics(self.model, data)
        return data

    def at_rest(self) -> Motion:
        """A step in which the robot stays in its start pose. It has no sensor readings."""
        still = jnp.zeros(self.model.nv)
        pose = self.resting_pose
        torso = jnp.float32(pose.xpos[self.torso_id])
        state = PhysicsState(jnp.float32(pose.qpos), still, still, torso)
        return Motion(state, jnp.zeros(self.model.nu), state)

    def controls(self, action: Array) -> Array:
        """MuJoCo's controls [..., action] for an `action` [..., action] in [-1, 1]."""
        if self.action_scale is not None:
            return np.float32(self._resting_controls) + self._action_scales * action
        ranges = self.model.actuator_ctrlrange
        return spanning(np.where(np.diff(ranges) > 0, ranges, [-1, 1]).T, action)

    @functools.cached_property
    def _action_scales(self) -> np.ndarray:
        """[control]"""
        model = self.model
        names = [model.actuator(number).name for number in range(model.nactuator)]
        scales = _spread("action_scale", self.action_scale, "actuator", names)
        if not scales.all():
            unmoved = np.argmin(scales)
            raise InputError(f"action_scale must be above 0 for {names[unmoved] or unmoved}")
        return scales.repeat(model.actuator_ctrlnum)

    @functools.cached_property
    def _noise(self) -> tuple[np.ndarray, np.ndarray]:
        """The size of the start noise for each entry of qpos, and of qvel."""
        model = self.model
        names = [model.joint(number).name for number in range(model.njnt)]
        noise = _spread("start_noise", self.start_noise, "joint", names)
        return noise.repeat(np.diff(model.jnt_qposadr, append=model.nq)), noise[model.dof_jntid]

    @functools.cached_property
    def _resting_controls(self) -> np.ndarray:
        """The keyframe's controls or, if it has none, those that aim servos at the pose."""
        model = self.model
        data = self._posed(model)
        if data.ctrl.any() or (self.keyframe is None and self.action_scale is None):
            return data.ctrl
        mujoco.mj_fwdPosition(model, data)
        servos = (
            (model.actuator_biastype == mujoco.mjtBias.mjBIAS_AFFINE)
            & (model.actuator_dyntype != mujoco.mjtDyn.mjDYN_INTEGRATOR)
            & (model.actuator_gainprm[:, 0] != 0)
            & (model.actuator_biasprm[:, 1] != 0)
        )
        offset, slope = model.actuator_biasprm[servos, :2].T
        bias = offset + slope * data.actuator_length[model.actuator_outadr[servos]]
        data.ctrl[model.actuator_ctrladr[servos]] = -bias / model.actuator_gainprm[servos, 0]
        return data.ctrl

    def _posed(self, model: mujoco.MjModel) -> mujoco.MjData:
        data = mujoco.MjData(model)
        if self.keyframe is not None:
            mujoco.mj_resetDataKeyframe(model, data, model.key(self.keyframe).id)
            data.time = 0  # The history of delays counts from 0, whatever the keyframe's time.
        return data

    def _build(self, *more_edits: Edit) -> mujoco.MjModel:
        try:
            model = self._compile([self.edit, *more_edits] if self.edit else [*more_edits])
            model.body(self.torso)
            if self.keyframe is not None:
                model.key(self.keyframe)
        except (ValueError, KeyError, IndexError) as error:
            raise InputError(f"cannot use the model {self.model_file}: {error}") from error
        # Sleep saves time by remembering which bodies rest, and a state does not hold that.
        model.opt.enableflags &= ~_SLEEP
        return model

    def _compile(self, edits: list[Edit]) -> mujoco.MjModel:
        path = os.fspath(self.model_file)
        if not edits:  # Unlike `MjSpec`, this takes a file with any suffix.
            return mujoco.MjModel.from_xml_path(path)
        return _edited(mujoco.MjSpec.from_file(path), edits).compile()


def spanning(bounds: np.ndarray | Sequence[Sequence[float]], action: Array) -> Array:
    """The controls of an action whose -1 and 1 stand for `bounds` [2, control]."""
    low, high = np.asarray(bounds, np.float32)
    return (high + low) / 2 + (high - low) / 2 * action


def _edited(spec: mujoco.MjSpec, edits: list[Edit]) -> mujoco.MjSpec:
    for edit in edits:
        try:
            edit(spec)
        except Exception as error:  # The function is the user's, and may raise anything.
            raise ValueError(f"its edit raised {describe_error(error)}") from error
    return spec


def _spread(setting: str, given: Any, part: str, names: list[str]) -> np.ndarray:
    """A number for each part. In a dictionary the last matching key wins, and the default is 0."""
    if isinstance(given, Mapping):
        matches = {
            key: [fnmatchcase(name, str(key)) or name == key for name in names] for key in given
        }
        for key, matched in matches.items():
            if not any(matched):
                raise InputError(f"{setting} has {key!r}, which matches no {part}")
        given = [
            next((given[key] for key in reversed(matches) if matches[key][index]), 0)
            for index in range(len(names))
        ]
    try:
        numbers = np.broadcast_to(np.float32(given), len(names))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{setting} needs one number, or one for each of {len(names)} {part}s"
        ) from error
    if not np.all(np.isfinite(numbers) & (numbers >= 0)):
        raise InputError(f"{setting} needs finite numbers from 0")
    return numbers


@dataclass(frozen=True)
class GymnasiumRobot(Robot):
    """One of Gymnasium's assets, with shortcuts that hold for those alone."""

    _torso_lags = True  # As in the published environments.

    def _compile(self, edits: list[Edit]) -> mujoco.MjModel:
        xml = files("gymnasium") / "envs/mujoco/assets" / os.fspath(self.model_file)
        spec = mujoco.MjSpec.from_string(xml.read_text("utf-8"))
        _list_floor_contacts(spec)
        # One robot is one island, and searching for others takes a tenth of a cheetah's step.
        spec.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
        # MuJoCo warns about this deprecated attribute, so we make the calls that replace it.
        total_mass = spec.compiler.settotalmass
        spec.compiler.settotalmass = -1
        model = _edited(spec, edits).compile()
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
