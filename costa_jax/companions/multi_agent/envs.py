"""The environment that a team's settings ask for."""

import dataclasses
from typing import cast

from costa_jax.companions.config import parse_options
from costa_jax.companions.multi_agent.config import PREDATOR_PREY, TeamConfig
from costa_jax.envs_mjx.registry import FAMILIES, make_env
from costa_jax.envs_mjx.teams.predator_prey import PredatorPrey
from costa_jax.envs_mjx.teams.view import TeamEnv
from costa_jax.errors import InputError


def team_env(config: TeamConfig) -> TeamEnv:
    options = parse_options(config.env_options)
    if config.env == PREDATOR_PREY:
        if options:
            raise InputError("predator-prey takes no options; set --grid, --prey and the like")
        rules = (field.name for field in dataclasses.fields(PredatorPrey))
        options = {name: getattr(config, name) for name in rules if name != "horizon"}
    env = make_env(config.env, config.backend, horizon=config.horizon, options=options, team=True)
    if config.env in FAMILIES:
        env.spec.check_task(config.task)
    needed = "categorical" if env.spec.discrete else "gaussian"
    if config.distribution not in ("auto", needed):
        raise InputError(f"{config.env} needs a {needed} policy, not a {config.distribution} one")
    return cast(TeamEnv, env)
