"""The environments by name: the built-in ones, and those that a user adds."""

import dataclasses
import functools
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from costa_jax.config.loading import ENVIRONMENT_NAMES, check_environment_name
from costa_jax.config.schema import Backend, Config
from costa_jax.config.settings import SETTINGS
from costa_jax.envs_mjx import register_with_gymnasium
from costa_jax.envs_mjx.ant import ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK
from costa_jax.envs_mjx.checks import check_family, check_spec
from costa_jax.envs_mjx.cheetah import CHEETAH_MIXED, CHEETAH_VEL, CHEETAH_WALK
from costa_jax.envs_mjx.env import Env
from costa_jax.envs_mjx.family import Family
from costa_jax.envs_mjx.gymnasium_spec import GymnasiumSpec
from costa_jax.envs_mjx.landmarks import LANDMARKS, LandmarkEnv
from costa_jax.envs_mjx.maze import MAZES, MazeEnv
from costa_jax.envs_mjx.older_actions import is_older
from costa_jax.envs_mjx.robot_env import RobotEnv
from costa_jax.envs_mjx.simulator import Bounds, Simulator, SimulatorEnv
from costa_jax.envs_mjx.spec import EnvSpec
from costa_jax.envs_mjx.tasks import Definition, Draw, Drawn, TaskSet
from costa_jax.envs_mjx.teams.legs import Legs
from costa_jax.envs_mjx.teams.predator_prey import PREDATOR_PREY, PredatorPrey
from costa_jax.envs_mjx.teams.traffic_junction import TRAFFIC_JUNCTION, TrafficJunction
from costa_jax.errors import InputError, NoSimulatorError
from costa_jax.files import PathLike
from costa_jax.jax_defaults import jax_defaults
from costa_jax.scripts import run_script

_BUILT_IN = (ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK, CHEETAH_MIXED, CHEETAH_VEL, CHEETAH_WALK)
FAMILIES: dict[str, Family] = {family.name: family for family in _BUILT_IN}
SIMULATORS: dict[str, Simulator] = {}
GAMES: dict[str, Any] = {PREDATOR_PREY: PredatorPrey, TRAFFIC_JUNCTION: TrafficJunction}
JobEnv = RobotEnv | SimulatorEnv
_Given = Family | EnvSpec | GymnasiumSpec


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
    if isinstance(definition := get_definition(name), Simulator):
        raise InputError(f"{name} is a GymnasiumSpec, and this takes a MuJoCo robot alone")
    return definition


def tasks_of(config: Config, recorded: Drawn | None = None) -> TaskSet:
    """A job's tasks. A run passes those that it `recorded`."""
    return TaskSet.choose(get_definition(config.env), Draw.of(config), recorded)


def make_env(
    name: str,
    backend: Backend = "auto",
    *,
    horizon: int | None = None,
    options: Mapping[str, Any] | None = None,
    obs_key: str | None = None,
    team: bool = False,
    renders: bool = False,
) -> Env:
    """Any environment by name: one of ours, a user's or its FILE.py, or else a Gymnasium id.

    With `team`, a robot has an agent for each leg, and an unknown name is a PettingZoo module.
    `options` are the keywords of another library's environment, or a game's rules. `obs_key`
    picks an entry of Gymnasium's dictionary of observations, and `renders` lets it draw.
    """
    if horizon is not None and horizon < 1:
        raise InputError(f"the horizon must be at least 1, not {horizon}")
    SETTINGS["backend"].check(backend)
    # Through Gymnasium, ours would call JAX from within one of its own callbacks.
    name = re.sub(r"^(?:costa_jax:)?costa_jax/(.+)-v0$", r"\1", name)
    name = register_environment(name) if name.endswith(".py") else name
    if name not in (*FAMILIES, *SIMULATORS, *MAZES, LANDMARKS, *GAMES):
        return _foreign_env(name, horizon, options or {}, obs_key, team, renders)
    if name in GAMES:
        return _game(name, horizon, options or {})
    if options:
        raise InputError(f"{name} takes no options; --env-options is for other libraries'")
    if name in FAMILIES:
        robot = make_robot_env(name, backend, horizon=horizon)
        return shared(Legs, robot) if team else robot
    if team:
        raise InputError(f"{name} is no team; give predator-prey, a robot or a PettingZoo module")
    if name in SIMULATORS:
        return shared(SimulatorEnv, SIMULATORS[name], False, horizon, None, renders)
    if name in MAZES:
        return shared(MazeEnv, name, horizon, backend)
    return shared(LandmarkEnv, horizon)


def _foreign_env(
    name: str,
    horizon: int | None,
    options: Mapping[str, Any],
    obs_key: str | None,
    team: bool,
    renders: bool,
) -> Env:
    # These import Gymnasium, which our own environments do without.
    from costa_jax.envs_mjx.gym import GymEnv
    from costa_jax.envs_mjx.teams.zoo import Zoo

    try:
        text = json.dumps(dict(options))  # As text they can be hashed.
    except TypeError as error:
        raise InputError(f"the options of {name} must be fit for JSON ({error})") from error
    return (
        shared(Zoo, name, horizon, text)
        if team
        else shared(GymEnv, name, horizon, obs_key, text, renders)
    )


def rules_of(game: str) -> list[str]:
    return [field.name for field in dataclasses.fields(GAMES[game]) if field.name != "horizon"]


def _game(name: str, horizon: int | None, options: Mapping[str, Any]) -> Env:
    known = rules_of(name)
    if unknown := options.keys() - known:
        raise InputError(f"{name} has no option {min(unknown)}; choose {', '.join(known)}")
    return GAMES[name](horizon=horizon or GAMES[name].horizon, **options)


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
        if is_older(family := get_family(name), bounds):
            return shared(RobotEnv, family, backend, filmed, None, bounds)
        return make_robot_env(name, backend, filmed)
    if backend not in ("auto", "native"):
        raise InputError(f"{name} brings its own physics; leave out --backend")
    return shared(SimulatorEnv, SIMULATORS[name], filmed, None, bounds, False, origin)


@functools.cache
def shared(kind: Any, *arguments: object) -> Any:
    """Equal requests get the same object, so that they share compiled code."""
    return kind(*arguments)


@jax_defaults()
def register_environment(environment: Family | EnvSpec | GymnasiumSpec | PathLike) -> str:
    """Check an environment, or run the Python file that defines one, and return its name.

    From then on the name works wherever a built-in one does.
    """
    if isinstance(environment, Env):
        raise InputError(
            "an Env needs no name: give it to rollout; a job takes a Family or EnvSpec, "
            "or a GymnasiumSpec"
        )
    file = None
    if not isinstance(environment, _Given):
        file = Path(environment)
        environment = _load(file)
    name = check_environment_name(environment.name)
    if name in ENVIRONMENT_NAMES:
        raise InputError(f"{name} is a built-in environment; choose another name")
    if isinstance(environment, GymnasiumSpec):
        simulator = Simulator(environment, file)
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
        simulator.pool.close()


def _load(path: Path) -> _Given:
    found = {x for x in run_script(path).values() if isinstance(x, _Given) and x not in _BUILT_IN}
    if len(found) != 1:
        raise InputError(
            f"{path} must assign one EnvSpec or Family, or one GymnasiumSpec, to a variable, "
            f"but has {len(found)}"
        )
    return found.pop()
