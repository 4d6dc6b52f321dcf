"""The environments by name: the built-in ones, and those that a user adds."""

import runpy
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from costa_jax.config.loading import ENVIRONMENT_NAMES, check_environment_name
from costa_jax.envs_mjx import register_with_gymnasium
from costa_jax.envs_mjx.ant import ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK
from costa_jax.envs_mjx.cheetah import CHEETAH_VEL, CHEETAH_WALK
from costa_jax.envs_mjx.spec import EnvSpec
from costa_jax.errors import InputError, first_line
from costa_jax.files import PathLike

SPECS: dict[str, EnvSpec] = {
    spec.name: spec for spec in (ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK, CHEETAH_VEL, CHEETAH_WALK)
}


def get_spec(name: str) -> EnvSpec:
    if name not in SPECS:
        raise InputError(
            f"unknown environment {name!r}; choose {', '.join(SPECS)}, "
            "or give the Python file that defines it (beside a run, as --env FILE.py)"
        )
    return SPECS[name]


def register_environment(environment: EnvSpec | PathLike) -> str:
    """Check an environment, or run the Python file that defines one, and return its name.

    From then on the name works wherever a built-in one does.
    """
    spec = environment if isinstance(environment, EnvSpec) else _load(Path(environment))
    if check_environment_name(spec.name) in ENVIRONMENT_NAMES:
        raise InputError(f"{spec.name} is a built-in environment; choose another name")
    _check(spec)
    if spec.name not in SPECS:
        register_with_gymnasium(spec.name)
    SPECS[spec.name] = spec
    return spec.name


def _load(path: Path) -> EnvSpec:
    sys.path.append(str(path.resolve().parent))  # As for a script, its neighbours can be imported.
    try:
        names = runpy.run_path(str(path.resolve()))
    except Exception as error:  # The file is the user's, and may raise anything.
        raise InputError(f"cannot run {path}: {_describe(error, str(path.resolve()))}") from error
    specs = {value for value in names.values() if isinstance(value, EnvSpec)}
    if len(specs) != 1:
        raise InputError(f"{path} must assign one EnvSpec to a variable, but has {len(specs)}")
    return specs.pop()


def _check(spec: EnvSpec) -> None:
    training = spec.training_tasks
    if not training or training != list(range(len(training))):
        raise InputError(f"{spec.name} needs training tasks, listed before any held-out ones")
    if not (isinstance(spec.horizon, int) and spec.horizon > 0 and 0 <= spec.cost_limit < 1e30):
        raise InputError(f"{spec.name} needs a whole horizon above 0, and a cost limit from 0")
    motion = spec.at_rest()
    _check_rule(f"{spec.name}: observe", spec.observe, motion.after, axes=1)
    _check_rule(f"{spec.name}: has_fallen", spec.robot.has_fallen, motion.after)
    for index, task in enumerate(spec.tasks):
        _check_rule(f"{spec.name}: task {index}'s reward", task.reward, motion)
        _check_rule(f"{spec.name}: task {index}'s cost", task.cost, motion)


def _check_rule(name: str, rule: Callable[[Any], Any], argument: Any, axes: int = 0) -> None:
    try:
        shape = jax.eval_shape(rule, argument).shape
    except Exception as error:
        raise InputError(f"{name} cannot be compiled: {_describe(error)}") from error
    if len(shape) != axes:
        raise InputError(f"{name} must give {'a vector' if axes else 'a number'}, not {shape}")


def _describe(error: Exception, file: str = "") -> str:
    lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == file]
    where = f"line {lines[-1]}: " if lines else ""
    return f"{where}{type(error).__name__}: {first_line(error)}"
