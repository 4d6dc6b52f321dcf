import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from costa_jax import InputError
from costa_jax.envs_mjx.registry import FAMILIES


def make(name, **options):
    return gymnasium.make(f"costa_jax:costa_jax/{name}-v0", **options)


@pytest.mark.filterwarnings("error", "ignore:.*Box observation space m.* value is -?infinity")
@pytest.mark.parametrize("name", FAMILIES)
def test_check_env(name):
    env = make(name, task=1).unwrapped
    check_env(env)
    assert env.cost_limit == (10 if name == "cheetah-walk-safe" else 25)


def test_each_episode_has_a_new_start_and_300_steps():
    env = make("cheetah-walk-safe")
    starts = [env.reset(seed=0)[0], env.reset()[0]]
    assert not np.allclose(*starts)
    ends = [env.step(np.zeros(6))[2:4] for _ in range(300)]
    assert ends == [(False, False)] * 299 + [(False, True)]


def test_bad_input_is_named():
    with pytest.raises(InputError, match="tasks 0 to 1, not 2"):
        make("cheetah-walk-safe", task=2)
    with pytest.raises(InputError, match=r"qvel must have shape \(9,\)"):
        make("cheetah-walk-safe").unwrapped.set_state(np.zeros(9), np.zeros(8))
