"""The environments by name: the built-in ones, and those that a user adds."""

import functools
import runpy
import sys
from pathlib import Path
from typing import Any

from costa_jax.config.loading import ENVIRONMENT_NAMES, check_environment_name
from costa_jax.config.schema import Backend, Config
from costa_jax.envs_mjx import register_with_gymnasium
from costa_jax.envs_mjx.ant import ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK
from costa_jax.envs_mjx.checks import check_family, check_spec, describe_error
from costa_jax.envs_mjx.cheetah import CHEETAH_MIXED, CHEETAH_VEL, CHEETAH_WALK
from costa_jax.envs_mjx.family import Family
from costa_jax.envs_mjx.physics import resolve_backend
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.envs_mjx.spec import EnvSpec
from costa_jax.envs_mjx.tasks import Draw, Drawn, TaskSet
from costa_jax.errors import InputError
from costa_jax.files import PathLike

_BUILT_IN = (ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK, CHEETAH_MIXED, CHEETAH_VEL, CHEETAH_WALK)
FAMILIES: dict[str, Family] = {family.name: family for family in _BUILT_IN}


def get_family(name: str) -> Family:
    if name not in FAMILIES:
        raise InputError(
            f"unknown environment {name!r}; choose {', '.join(FAMILIES)}, "
            "or give the Python file that defines it (beside a run, as --env FILE.py)"
        )
    return FAMILIES[name]


SPECS = FAMILIES
get_spec = get_family


def tasks_of(config: Config, recorded: Drawn | None = None) -> TaskSet:
    """A job's tasks. A run passes those that it `recorded`."""
    return TaskSet.choose(get_family(config.env), Draw.of(config), recorded)


def make_robot_env(
    name: str, backend: Backend = "auto", filmed: bool = False, horizon: int | None = None
) -> RobotEnv:
    return shared(RobotEnv, get_family(name), resolve_backend(backend), filmed, horizon)


@functools.cache
def shared(kind: Any, *arguments: object) -> Any:
    """Equal requests get the same object, so that they share compiled code."""
    return kind(*arguments)


def register_environment(environment: Family | EnvSpec | PathLike) -> str:
    """Check an environment, or run the Python file that defines one, and return its name.

    From then on the name works wherever a built-in one does.
    """
    if not isinstance(environment, Family | EnvSpec):
        environment = _load(Path(environment))
    name = check_environment_name(environment.name)
    if name in ENVIRONMENT_NAMES:
        raise InputError(f"{name} is a built-in environment; choose another name")
    if isinstance(environment, EnvSpec):
        check_spec(environment)
        environment = environment.family
    check_family(environment)
    if name not in FAMILIES:
        register_with_gymnasium(name)
    FAMILIES[name] = environment
    return name


def _load(path: Path) -> Family | EnvSpec:
    file = path.resolve()
    sys.path.append(str(file.parent))  # As for a script, its neighbours can be imported.
    try:
        names = runpy.run_path(str(file))
    except Exception as error:  # The file is the user's, and may raise anything.
        raise InputError(f"cannot run {path}: {describe_error(error, str(file))}") from error
    found = {x for x in names.values() if isinstance(x, Family | EnvSpec) and x not in _BUILT_IN}
    if len(found) != 1:
        raise InputError(
            f"{path} must assign one EnvSpec or Family to a variable, but has {len(found)}"
        )
    return found.pop()
