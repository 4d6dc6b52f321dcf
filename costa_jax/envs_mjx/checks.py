"""Finding the mistakes in a user's environment before any work starts."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import mujoco
import numpy as np

from costa_jax.datasets.limit import Limit
from costa_jax.envs_mjx.family import Family
from costa_jax.envs_mjx.robot import VARIABLE_FIELDS, Robot
from costa_jax.envs_mjx.sensors import Probe
from costa_jax.envs_mjx.spec import EnvSpec
from costa_jax.errors import InputError, first_line
from costa_jax.progress import notify
from costa_jax.scripts import describe_error
from costa_jax.trees import PyTree

_FEW = 4
_ROUNDING = 1e-5


def check_spec(spec: EnvSpec) -> None:
    training = spec.training_tasks
    if not training or training != list(range(len(training))):
        raise InputError(f"{spec.name} needs training tasks, listed before any held-out ones")
    motion = Probe(spec.robot).motion
    for index, task in enumerate(spec.tasks):
        _check_rule(f"{spec.name}: task {index}'s reward", task.reward, motion)
        check_cost(f"{spec.name}: task {index}'s cost", spec.cost_limit, task.cost, motion)


def check_family(family: Family) -> None:
    name = family.name
    horizon = family.horizon
    if not (isinstance(horizon, int) and horizon > 0):
        raise InputError(f"{name} needs a whole horizon above 0")
    motion = Probe(family.robot).motion
    task = _check_tasks(family)
    _check_rule(f"{name}: observe", family.observe, motion.after, axes=1)
    _check_rule(f"{name}: has_fallen", family.robot.has_fallen, motion.after)
    _check_rule(f"{name}: reward", family.reward, task, motion)
    check_cost(f"{name}: cost", family.cost_limit, family.cost, task, motion)
    _check_fields(family, trace(f"{name}: model", family.model, task))
    family.at_rest()  # Its model may not take the sensors that the rules need.
    for warning in (*_start_warnings(family.robot), *_control_warnings(family)):
        notify(f"{name}: {warning}.")


def _start_warnings(robot: Robot) -> Iterator[str]:
    model = robot.model
    qpos = robot.resting_pose.qpos
    noise = robot._noise[0]
    outside: list[str] = []
    may_be: list[str] = []
    for joint in np.flatnonzero(model.jnt_limited):
        first = model.jnt_qposadr[joint]
        low, high = model.jnt_range[joint]
        position = qpos[first]
        reach = noise[first]
        if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_BALL:  # Its range is of one angle.
            low = -np.inf
            position = 2 * np.arccos(min(abs(position), 1))
            reach = 2 * np.arcsin(min(2 * reach, 1))
        room = min(position - low, high - position) + _ROUNDING
        if room < reach:
            (outside if room < 0 else may_be).append(model.joint(joint).name or f"joint {joint}")
    if outside:
        keys = [repr(model.key(key).name or key) for key in range(model.nkey)]
        fix = f"set Robot(keyframe=...) to one of {_few(keys)}" if keys else "give it a keyframe"
        fix = fix if robot.keyframe is None else "correct its keyframe"
        yield f"the robot starts outside the range of {_few(outside)}; {fix}"
    if may_be:
        yield f"start_noise can start the robot outside the range of {_few(may_be)}"


def _control_warnings(family: Family) -> Iterator[str]:
    model = family.robot.model
    low, high = family.action_range
    least, most = model.actuator_ctrlrange.T
    beyond = model.actuator_ctrllimited & (np.maximum(least - low, high - most) > _ROUNDING)
    if family.robot.action_scale is not None and beyond.any():
        owners = np.arange(model.nactuator).repeat(model.actuator_ctrlnum)[beyond]
        names = [model.actuator(x).name or f"actuator {x}" for x in np.unique(owners)]
        yield (
            f"action_scale reaches past the ctrlrange of {_few(names)}; MuJoCo clamps such "
            "controls, and an exported policy does not"
        )


def _few(names: list[str]) -> str:
    more = f" and {len(names) - _FEW} more" if len(names) > _FEW else ""
    return ", ".join(names[:_FEW]) + more


def _check_tasks(family: Family) -> PyTree:
    """Return the shape of a task."""
    if not family.tasks and family.sample is None:
        raise InputError(f"{family.name} needs training tasks, or a `sample` that draws them")
    if family.sample is not None:
        trace(f"{family.name}: sample", family.sample, jax.random.key(0))
    try:
        columns = jax.tree.leaves(family.stack([*family.tasks, *family.held_out]))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{family.name}: all tasks, drawn ones too, must be numbers in one structure and of "
            f"the same shapes ({first_line(error)})"
        ) from error
    if not columns or not all(np.isfinite(column).all() for column in columns):
        raise InputError(f"{family.name}: a task must hold numbers, and all must be finite")
    return family.task_shape


def _check_fields(family: Family, fields: object) -> None:
    if not isinstance(fields, Mapping):
        raise InputError(f"{family.name}: model must give a dictionary of the model's fields")
    for field, value in fields.items():
        if field not in VARIABLE_FIELDS:
            choices = ", ".join(VARIABLE_FIELDS)
            raise InputError(f"{family.name}: model cannot vary {field!r}; choose {choices}")
        if field == "actuator_gear" and family.robot.model.actuator_armature.any():
            raise InputError(f"{family.name}: model cannot vary the gear of a motor with armature")
        shape = getattr(family.robot.model, field).shape
        if 0 in shape:
            raise InputError(f"{family.name}: model varies {field}, but the robot has none")
        if getattr(value, "shape", None) != shape:
            raise InputError(f"{family.name}: model's {field} must be an array of shape {shape}")


def check_cost(
    name: str, limit: float | Mapping[str, float], rule: Callable[..., Any], *arguments: PyTree
) -> None:
    names = Limit.of(limit).names
    cost = trace(name, rule, *arguments)
    given = sorted(cost) if isinstance(cost, Mapping) else []
    if given != names:
        raise InputError(
            f"{name} gives {', '.join(given) or 'one cost'}, "
            f"but cost_limit is for {', '.join(names) or 'one cost'}"
        )
    for part in cost.values() if names else [cost]:
        _check_shape(name, part, 0)


def _check_rule(name: str, rule: Callable[..., Any], *arguments: PyTree, axes: int = 0) -> None:
    _check_shape(name, trace(name, rule, *arguments), axes)


def _check_shape(name: str, value: Any, axes: int) -> None:
    shape = getattr(value, "shape", None)
    if shape is None or len(shape) != axes:
        raise InputError(f"{name} must give {'a vector' if axes else 'a number'}, not {shape}")


def trace(name: str, function: Callable[..., Any], *arguments: PyTree) -> PyTree:
    try:
        return jax.eval_shape(function, *arguments)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except Exception as error:  # The function is the user's, and may raise anything.
        raise InputError(f"{name} cannot be compiled: {describe_error(error)}") from error
