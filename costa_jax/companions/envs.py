"""The environment that a companion's settings ask for."""

from costa_jax.companions.any_env import make_env
from costa_jax.companions.config import OneEnvConfig, parse_options
from costa_jax.companions.worlds import gymnasium_id
from costa_jax.config.companion import CompanionConfig
from costa_jax.envs_mjx.env import Env
from costa_jax.errors import InputError


def named_env(
    name: str, config: CompanionConfig, obs_key: str | None = None, renders: bool = False
) -> Env:
    env = make_env(
        gymnasium_id(name),
        config.backend,
        horizon=config.horizon,
        options=parse_options(config.env_options),
        obs_key=obs_key,
        renders=renders,
    )
    if env.spec.agents:
        raise InputError(f"{name} has several agents; use `costa multi-agent`")
    env.spec.require_one_cost()
    return env


def env_of(config: OneEnvConfig, renders: bool = False) -> Env:
    if config.env is None:
        raise InputError("this needs an environment; give --env")
    env = named_env(config.env, config, config.obs_key, renders)
    env.spec.check_task(config.task)
    return env
