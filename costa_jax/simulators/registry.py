"""The environments by name: the built-in ones, and those that a user adds."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from costa_jax.config.loading import ENVIRONMENT_NAMES, check_environment_name
from costa_jax.config.schema import Backend, Config
from costa_jax.envs_mjx.checks import check_family, check_spec
from costa_jax.envs_mjx.env import Env
from costa_jax.envs_mjx.family import Family
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.envs_mjx.robots.ant import ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK
from costa_jax.envs_mjx.robots.cheetah import CHEETAH_MIXED, CHEETAH_VEL, CHEETAH_WALK
from costa_jax.envs_mjx.spec import EnvSpec
from costa_jax.errors import InputError, NoSimulatorError
from costa_jax.files import PathLike
from costa_jax.jax_defaults import jax_defaults
from costa_jax.scripts import run_script
from costa_jax.simulators import register_with_gymnasium
from costa_jax.simulators.gymnasium_spec import GymnasiumSpec
from costa_jax.simulators.jax_simulator import JaxSimulator
from costa_jax.simulators.jax_spec import JaxSpec
from costa_jax.simulators.simulator import Simulator
from costa_jax.simulators.tasks import Definition, Draw, Drawn, TaskSet
from costa_jax.simulators.user import Bounds, UserEnv, UserSimulator

_BUILT_IN = (ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK, CHEETAH_MIXED, CHEETAH_VEL, CHEETAH_WALK)
FAMILIES: dict[str, Family] = {family.name: family for family in _BUILT_IN}
SIMULATORS: dict[str, UserSimulator] = {}
JobEnv = RobotEnv | UserEnv
_Given = Family | EnvSpec | GymnasiumSpec | JaxSpec


def find_definition(name: str) -> Definition | None:
    """None if the name has no simulator here, as that of imported logs may not."""
    return FAMILIES.get(name) or SIMULATORS.get(name)


def get_definition(name: str) -> Definition:
    if (definition := find_definition(name)) is None:
        raise NoSimulatorError(
            f"unknown environment {name!r}; choose {', '.join([*FAMILIES, *SIMULATORS])}, "
            "or give the Python file that defines it (beside a run, as --env FILE.py)"
        )
    return definition


def get_family(name: str) -> Family:
    if isinstance(definition := get_definition(name), UserSimulator):
        raise InputError(f"{name} is a simulator of its own, and this takes a MuJoCo robot alone")
    return definition


def tasks_of(config: Config, recorded: Drawn | None = None) -> TaskSet:
    """A job's tasks. A run passes those that it `recorded`."""
    return TaskSet.choose(get_definition(config.env), Draw.of(config), recorded)


def make_robot_env(
    name: str, backend: Backend = "auto", filmed: bool = False, horizon: int | None = None
) -> RobotEnv:
    return shared(RobotEnv, get_family(name), backend, filmed, horizon)


def make_job_env(
    name: str,
    backend: Backend = "auto",
    filmed: bool = False,
    bounds: Bounds | None = None,
    origin: tuple[float, ...] = (),
) -> JobEnv:
    """A robot or a user's simulator.

    `bounds` are what a stored policy's -1 and 1 mean, and it measures observations from `origin`.
    """
    if name not in SIMULATORS:
        if origin:
            raise InputError(
                f"{name} observes in float32, which cannot resolve this run's observations; "
                "measure them from a nearby point, in the logs and in the robot"
            )
        own = (family := get_family(name)).action_range
        if bounds and np.shape(bounds) == own.shape and not np.allclose(bounds, own):
            return shared(RobotEnv, family, backend, filmed, None, bounds)
        return make_robot_env(name, backend, filmed)
    if backend not in ("auto", "native"):
        raise InputError(f"{name} brings its own physics; leave out --backend")
    simulator = SIMULATORS[name]
    return shared(simulator.env_class, simulator, filmed, None, bounds, False, origin)


@functools.cache
def shared(kind: Any, *arguments: object) -> Any:
    """Equal requests get the same object, so that they share compiled code."""
    return kind(*arguments)


@jax_defaults()
def register_environment(
    environment: Family | EnvSpec | GymnasiumSpec | JaxSpec | Env | PathLike,
) -> str:
    """Check an environment and add it, so that its name works wherever a built-in one does.

    Args:
        environment: Its definition, or the path of a Python file that assigns one to a variable.

    Returns:
        Its name.
    """
    file = None
    if not isinstance(environment, _Given | Env):
        file = Path(environment)
        environment = _load(file)
    if isinstance(environment, Env) and not hasattr(environment, "spec"):
        raise InputError(f"{type(environment).__name__} needs a spec")
    name = environment.spec.name if isinstance(environment, Env) else environment.name
    check_environment_name(name)
    if name in ENVIRONMENT_NAMES:
        raise InputError(f"{name} is a built-in environment; choose another name")
    if isinstance(environment, GymnasiumSpec | JaxSpec | Env):
        simulator = (
            Simulator(environment, file)
            if isinstance(environment, GymnasiumSpec)
            else JaxSimulator(environment)
        )
        _forget(name)
        SIMULATORS[name] = simulator
        return name
    if isinstance(environment, EnvSpec):
        check_spec(environment)
        environment = environment.family
    check_family(environment)
    if name not in FAMILIES:
        register_with_gymnasium(name)
    _forget(name)
    FAMILIES[name] = environment
    return name


def _forget(name: str) -> None:
    FAMILIES.pop(name, None)
    if simulator := SIMULATORS.pop(name, None):
        simulator.close()


def _load(path: Path) -> _Given | Env:
    values = run_script(path).values()
    found: set[_Given | Env] = {x for x in values if isinstance(x, _Given) and x not in _BUILT_IN}
    found = found or {x for x in values if isinstance(x, Env)}
    if len(found) != 1:
        raise InputError(
            f"{path} must assign one EnvSpec, Family, GymnasiumSpec, JaxSpec or Env to a variable, "
            f"but has {len(found)}"
        )
    return found.pop()
