"""The environments by name."""

from costa_jax.config.loading import check_environment_name
from costa_jax.envs_mjx.ant import ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK
from costa_jax.envs_mjx.cheetah import CHEETAH_VEL, CHEETAH_WALK
from costa_jax.envs_mjx.spec import EnvSpec

SPECS = {
    spec.name: spec for spec in (ANT_CIRCLE, ANT_DIR, ANT_GOAL, ANT_WALK, CHEETAH_VEL, CHEETAH_WALK)
}


def get_spec(name: str) -> EnvSpec:
    return SPECS[check_environment_name(name)]
