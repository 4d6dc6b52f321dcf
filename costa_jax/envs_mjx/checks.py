"""Finding the mistakes in a user's environment before any work starts."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from costa_jax.datasets.limit import Limit
from costa_jax.envs_mjx.family import Family
from costa_jax.envs_mjx.robot import VARIABLE_FIELDS
from costa_jax.envs_mjx.spec import EnvSpec
from costa_jax.errors import InputError, first_line
from costa_jax.scripts import describe_error


def check_spec(spec: EnvSpec) -> None:
    training = spec.training_tasks
    if not training or training != list(range(len(training))):
        raise InputError(f"{spec.name} needs training tasks, listed before any held-out ones")
    motion = spec.at_rest()
    for index, task in enumerate(spec.tasks):
        _check_rule(f"{spec.name}: task {index}'s reward", task.reward, motion)
        _check_cost(f"{spec.name}: task {index}'s cost", spec, task.cost, motion)


def check_family(family: Family) -> None:
    name = family.name
    horizon = family.horizon
    if not (isinstance(horizon, int) and horizon > 0):
        raise InputError(f"{name} needs a whole horizon above 0")
    motion = family.robot.at_rest()
    task = _check_tasks(family)
    _check_rule(f"{name}: observe", family.observe, motion.after, axes=1)
    _check_rule(f"{name}: has_fallen", family.robot.has_fallen, motion.after)
    _check_rule(f"{name}: reward", family.reward, task, motion)
    _check_cost(f"{name}: cost", family, family.cost, task, motion)
    _check_fields(family, _trace(f"{name}: model", family.model, task))


def _check_tasks(family: Family) -> Any:
    """Return the shape of a task."""
    if not family.tasks and family.sample is None:
        raise InputError(f"{family.name} needs training tasks, or a `sample` that draws them")
    if family.sample is not None:
        _trace(f"{family.name}: sample", family.sample, jax.random.key(0))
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


def _check_fields(family: Family, fields: Any) -> None:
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


def _check_cost(
    name: str, owner: Family | EnvSpec, rule: Callable[..., Any], *arguments: Any
) -> None:
    names = Limit.of(owner.cost_limit).names
    cost = _trace(name, rule, *arguments)
    given = sorted(cost) if isinstance(cost, Mapping) else []
    if given != names:
        raise InputError(
            f"{name} gives {', '.join(given) or 'one cost'}, "
            f"but cost_limit is for {', '.join(names) or 'one cost'}"
        )
    for part in cost.values() if names else [cost]:
        _check_shape(name, part, 0)


def _check_rule(name: str, rule: Callable[..., Any], *arguments: Any, axes: int = 0) -> None:
    _check_shape(name, _trace(name, rule, *arguments), axes)


def _check_shape(name: str, value: Any, axes: int) -> None:
    shape = getattr(value, "shape", None)
    if shape is None or len(shape) != axes:
        raise InputError(f"{name} must give {'a vector' if axes else 'a number'}, not {shape}")


def _trace(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return jax.eval_shape(function, *arguments)
    except Exception as error:  # The function is the user's, and may raise anything.
        raise InputError(f"{name} cannot be compiled: {describe_error(error)}") from error
