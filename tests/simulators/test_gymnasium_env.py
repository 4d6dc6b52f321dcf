import copy
import pickle
import subprocess
import sys

import gymnasium
import jax.numpy as jnp
import minari
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_array_equal

import costa_jax
from costa_jax import InputError
from costa_jax.datasets.exchange import read_dataset
from costa_jax.simulators.registry import FAMILIES
from tests.toys import EXAMPLES


def make(name, **options):
    return gymnasium.make(f"costa_jax:costa_jax/{name}-v0", **options)


@pytest.mark.filterwarnings("error", "ignore:.*Box observation space m.* value is -?infinity")
@pytest.mark.parametrize("name", FAMILIES)
def test_check_env(name):
    env = make(name, task=1).unwrapped
    check_env(env, skip_render_check=name != "cheetah-walk-safe")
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


@pytest.fixture(scope="module")
def two_costs():
    family = costa_jax.Family(
        "gym-costs",
        costa_jax.Robot(EXAMPLES / "rover.xml"),
        observe=lambda state: state.qvel * jnp.ones(1),
        reward=lambda task, motion: motion.after.qvel[0],
        cost=lambda task, motion: {"wear": task, "effort": jnp.abs(motion.action[0])},
        tasks=[0.125, 0.5],
        cost_limit={"wear": 2, "effort": 50},
        horizon=3,
    )
    yield costa_jax.register_environment(family)
    del FAMILIES[family.name], gymnasium.registry[f"costa_jax/{family.name}-v0"]


def walk(env, steps=3):
    return [env.step(np.full(env.action_space.shape, 0.25, "f"))[0] for _ in range(steps)]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_takes_up_where_the_original_stood_and_goes_its_own_way(duplicate):
    env = make("cheetah-walk-safe", task=1, horizon=5)
    env.reset(seed=0)
    walk(env)
    twin = duplicate(env)
    assert_array_equal(walk(twin, 1), walk(env, 1))
    assert twin.step(np.zeros(6))[3]
    assert_array_equal(twin.reset()[0], env.reset()[0])


def test_it_renders_to_arrays_that_follow_the_robot():
    env = make("cheetah-walk-safe", render_mode="rgb_array_list", width=100, height=70)
    env.reset(seed=0)
    walk(env)
    frames = np.array(env.render())
    assert (frames.shape, frames.dtype) == ((4, 70, 100, 3), np.uint8)
    assert 0.005 < (frames[0] != frames[3]).mean() < 0.9


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize("several", [False, True])
def test_minaris_collector_records_it(several, two_costs, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    name = two_costs if several else "cheetah-walk-safe"
    env = minari.DataCollector(make(name, task=1, horizon=3), record_infos=True)
    seen = []
    for _ in range(2):
        env.reset()
        seen += walk(env)
    env.create_dataset("own-v0")
    log = read_dataset(costa_jax.import_datasets(name, tmp_path / "own-v0", tmp_path / "data")[0])
    assert_array_equal(log.steps.next_obs, seen)
    assert log.steps.truncated.tolist() == [0, 0, 1] * 2
    if several:
        assert {x: set(y) for x, y in log.named_costs.items()} == {"effort": {0.25}, "wear": {0.5}}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:os.fork")
@pytest.mark.parametrize("several", [False, True])
def test_forked_workers_give_what_one_process_does(several, two_costs):
    name = two_costs if several else "cheetah-walk-safe"
    results = []
    for mode in ("sync", "async"):  # So JAX has run before the fork.
        envs = gymnasium.make_vec(f"costa_jax/{name}-v0", 2, mode, render_mode="rgb_array")
        first, _ = envs.reset(seed=3)
        steps = [envs.step(np.full(envs.action_space.shape, 0.5)) for _ in range(5)]
        results.append((first, steps, envs.render()))
        envs.close()
    np.testing.assert_equal(*results)


@pytest.mark.slow
def test_a_pickle_of_a_users_robot_runs_where_it_was_never_registered(two_costs):
    env = make(two_costs, task=1)
    env.reset(seed=0)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).step([1, 1])[1::3])"
    done = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(env), capture_output=True
    )
    assert done.stdout.decode().strip() == str(env.step([1, 1])[1::3]), done.stderr.decode()
