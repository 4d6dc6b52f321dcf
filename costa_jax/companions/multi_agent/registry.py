"""Games by name."""

import dataclasses

from costa_jax.companions.config import parse_options
from costa_jax.companions.multi_agent.config import PREDATOR_PREY, TeamConfig
from costa_jax.companions.multi_agent.game import Game
from costa_jax.companions.multi_agent.legs import Legs
from costa_jax.companions.multi_agent.predator_prey import PredatorPrey
from costa_jax.companions.multi_agent.zoo import Zoo
from costa_jax.companions.worlds.registry import make_world, shared
from costa_jax.envs_mjx.registry import SPECS
from costa_jax.errors import InputError


def make_game(config: TeamConfig) -> Game:
    if config.env in SPECS:
        game = shared(Legs, make_world(config.env, config), config.task)
    elif config.env == PREDATOR_PREY:
        if parse_options(config.env_options):
            raise InputError("predator-prey takes no options; set --grid, --prey and the like")
        rules = {x.name: getattr(config, x.name) for x in dataclasses.fields(PredatorPrey)}
        rules["horizon"] = config.horizon or PredatorPrey.horizon
        game = PredatorPrey(**rules)
    else:
        game = shared(Zoo, config.env, config.horizon, config.env_options)
    needed = "categorical" if game.spec.discrete else "gaussian"
    if config.distribution not in ("auto", needed):
        raise InputError(f"{config.env} needs a {needed} policy, not a {config.distribution} one")
    return game
