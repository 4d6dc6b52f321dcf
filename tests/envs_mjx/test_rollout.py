import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_array_equal

from costa_jax.envs_mjx.rollout import rollout
from costa_jax.simulators.registry import make_robot_env
from tests.toys import Throttle


def keys(count):
    return jax.random.split(jax.random.key(0), count)


def test_the_cutoff_and_the_horizon_truncate():
    env = Throttle(ceilings=[0.0, 1.0], cost_limit=1, horizon=8)
    episodes = rollout(env, lambda obs, *_: 0 * obs + 0.5, jnp.arange(2), keys(2), cost_cutoff=3)
    assert_array_equal(episodes.costs, [3, 0])
    assert_array_equal(episodes.returns, [1.5, 4])
    assert_array_equal(episodes.valid.sum(axis=1), [3, 8])
    assert_array_equal(np.argwhere(episodes.steps.truncated), [[0, 2], [1, 7]])
    assert not episodes.steps.terminated.any()


def test_a_policy_is_told_what_its_episode_has_cost():
    env = Throttle(ceilings=[0.0, 1.0], cost_limit=1, horizon=5)
    episodes = rollout(env, lambda _, time, spent: 2.0 - spent[:, None], jnp.arange(2), keys(2))
    assert_array_equal(episodes.steps.action[..., 0], [[2, 1, 0, 0, 0], [2] * 5])


def test_nothing_is_simulated_once_every_episode_has_ended():
    times = []

    def act(obs, time, spent):
        jax.debug.callback(lambda time: times.append(int(time)), time)
        return 0 * obs + 0.5

    env = Throttle(ceilings=[0.0], cost_limit=1, horizon=8)
    jax.block_until_ready(rollout(env, act, jnp.zeros(2, int), keys(2), cost_cutoff=3))
    jax.effects_barrier()
    assert sorted(times) == [0, 1, 2]


def test_a_fallen_ant_ends_with_its_true_last_observation_and_adds_nothing_more():
    actions = jax.random.uniform(jax.random.key(1), (300, 16, 8), minval=-1)
    env = make_robot_env("ant-dir-safe", "native")
    episodes = rollout(env, lambda _, time, spent: actions[time], env.tasks([0] * 16), keys(16))
    steps, valid, *_ = jax.device_get(episodes)

    assert steps.terminated.sum() >= 4
    height = steps.next_obs[..., 0]
    assert_array_equal(steps.terminated, valid & ((height < 0.2) | (height > 1)))
    assert_array_equal(steps.cost[steps.terminated], 1)
    assert_array_equal(steps.done.sum(axis=1), 1)
    assert_array_equal(steps.done.argmax(axis=1), valid.sum(axis=1) - 1)
    assert_array_equal(steps.next_obs[:, :-1][valid[:, 1:]], steps.obs[:, 1:][valid[:, 1:]])
    assert not steps.reward[~valid].any()
    assert not steps.cost[~valid].any()
    assert len(np.unique(steps.obs[:, 0], axis=0)) == 16


def test_a_nan_action_fails_one_episode_and_every_number_stays_finite():
    def act(obs, time, spent):
        return jnp.zeros((2, 6)).at[0].set(jnp.where(time == 5, jnp.nan, 0))

    env = make_robot_env("cheetah-vel-safe", "native")
    episodes = rollout(env, act, env.tasks([0, 0]), keys(2))
    assert_array_equal(episodes.failed, [True, False])
    assert_array_equal(episodes.valid.sum(axis=1), [6, 300])
    assert_array_equal(episodes.costs, [1, 0])
    assert all(np.isfinite(column).all() for column in episodes.steps)
