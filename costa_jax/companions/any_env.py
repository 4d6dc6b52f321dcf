"""Any environment by name: a job's, the companions' mazes and games, or another library's."""

import dataclasses
import json
import re
from collections.abc import Mapping
from typing import Any

from costa_jax.companions.multi_agent.games.legs import Legs
from costa_jax.companions.multi_agent.games.predator_prey import PREDATOR_PREY, PredatorPrey
from costa_jax.companions.multi_agent.games.traffic_junction import (
    TRAFFIC_JUNCTION,
    TrafficJunction,
)
from costa_jax.companions.worlds.landmarks import LANDMARKS, LandmarkEnv
from costa_jax.companions.worlds.maze import MAZES, MazeEnv
from costa_jax.config.schema import Backend
from costa_jax.config.settings import SETTINGS
from costa_jax.envs_mjx.env import Env
from costa_jax.errors import InputError
from costa_jax.simulators.registry import (
    FAMILIES,
    SIMULATORS,
    make_robot_env,
    register_environment,
    shared,
)

GAMES: dict[str, Any] = {PREDATOR_PREY: PredatorPrey, TRAFFIC_JUNCTION: TrafficJunction}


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
    """Make any environment by name.

    Args:
        name: A built-in or registered name, a `FILE.py` that defines one, or else a Gymnasium id.
        backend: The physics engine of a MuJoCo robot.
        horizon: The most steps in an episode. By default, the environment's own.
        options: The keywords of another library's environment, or a game's rules.
        obs_key: The entry to take from Gymnasium's dictionary of observations.
        team: Give a robot an agent for each leg, and take an unknown name for a PettingZoo module.
        renders: Let a Gymnasium environment draw pictures.

    Returns:
        The environment, for `rollout`.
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
        return shared(SIMULATORS[name].env_class, SIMULATORS[name], False, horizon, None, renders)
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
    from costa_jax.companions.multi_agent.games.zoo import Zoo
    from costa_jax.simulators.gym import GymEnv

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
