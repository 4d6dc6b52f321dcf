"""The environment that a team's settings ask for."""

from typing import cast

from costa_jax.companions.any_env import GAMES, make_env, rules_of
from costa_jax.companions.config import parse_options
from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.companions.multi_agent.games.view import TeamEnv
from costa_jax.errors import InputError
from costa_jax.simulators.registry import FAMILIES


def team_env(config: TeamConfig) -> TeamEnv:
    options = parse_options(config.env_options)
    if config.env in GAMES:
        rules = rules_of(config.env)
        if options:
            raise InputError(f"{config.env} takes no options; set --{rules[0]} and the like")
        options = {name: getattr(config, name) for name in rules}
    env = make_env(config.env, config.backend, horizon=config.horizon, options=options, team=True)
    if config.env in FAMILIES:
        env.spec.check_task(config.task)
    needed = "categorical" if env.spec.discrete else "gaussian"
    if config.distribution not in ("auto", needed):
        raise InputError(f"{config.env} needs a {needed} policy, not a {config.distribution} one")
    return cast(TeamEnv, env)
