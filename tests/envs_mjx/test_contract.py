"""Every kind of environment behind the one contract, through the public names."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import costa_jax
from costa_jax.envs_mjx.rollout import recurrent_rollout
from tests.toys import Throttle

KEYS = jax.random.split(jax.random.key(0), 3)
KINDS = {
    "cheetah-mixed-safe": {},
    "u-maze": {},
    "landmarks": {},
    "CartPole-v1": {},
    "predator-prey": {"options": {"grid": 5, "predators": 2, "prey": 1}},
    "traffic-junction": {"options": {"difficulty": "easy"}},
    "ant-dir-safe": {"team": True},
    "tests.companions.toy_envs": {"team": True},
}


def constant_action(spec, rows):
    shape = (rows, *[spec.agents] * (spec.agents > 0))
    return jnp.ones(shape, int) if spec.discrete else jnp.full((*shape, spec.action_size), 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_a_compiled_rollout_is_a_plain_loop_in_which_an_idle_row_stays_put(name):
    env = costa_jax.make_env(name, horizon=2, **KINDS[name])
    tasks = env.tasks(np.arange(3) % env.spec.tasks)
    action = constant_action(env.spec, 3)
    active = np.array([True, True, False])
    run = jax.jit(
        lambda tasks: costa_jax.rollout(env, lambda *_: action, tasks, KEYS, active=active)
    )
    episodes = jax.device_get(run(tasks))
    assert_array_equal(episodes.valid.sum(axis=1), [2, 2, 0])
    assert_array_equal(episodes.steps.done, [[0, 1], [0, 1], [0, 0]])

    first = state = jax.jit(env.reset)(KEYS, tasks)
    step = jax.jit(env.step)
    for time in range(2):
        state, outcome = step(state, action, tasks, active)
        assert_allclose(episodes.steps.reward[:, time], outcome.reward, atol=1e-5)
        assert not any(column[2] for column in outcome[:4])
    seen, stored = (jax.tree.leaves(x)[0] for x in (env.observe(state), episodes.steps.next_obs))
    assert_allclose(stored[:, 1], seen, atol=1e-5)
    assert seen.shape[1:] == (*[env.spec.agents] * (env.spec.agents > 0), *env.spec.obs_shape)
    for before, after in zip(*map(jax.tree.leaves, (first, state)), strict=True):
        assert_array_equal(before[2], after[2])
    env.check()


@pytest.mark.parametrize("name", ["CartPole-v1", "landmarks"])
def test_a_restart_leaves_the_other_rows_episodes_alone(name):
    env = costa_jax.make_env(name, horizon=2)
    tasks = env.tasks([0] * 3)

    def step(state):
        return env.step(state, constant_action(env.spec, 3), tasks, np.ones(3, bool))[0]

    once = step(env.reset(KEYS, tasks))
    twice = env.observe(step(once))
    restarted = env.restart(step(env.reset(KEYS, tasks)), KEYS, tasks, np.arange(3) == 1)
    expected = twice.at[1].set(env.observe(once)[1])
    assert_array_equal(env.observe(step(restarted)), expected)


def test_a_row_that_is_refilled_starts_each_episode_anew():
    def decide(count, obs, time, spent):
        return count + 1, jnp.ones((3, 1)), spent

    def watch(count, step):
        return count % 2, count == 2

    restarts = jax.random.split(jax.random.key(1), (5, 3))
    episodes, _ = recurrent_rollout(
        Throttle([0.0], cost_limit=1, horizon=5),
        *(decide, jnp.zeros(3, int), KEYS, jnp.ones(3, bool), watch, jnp.zeros(3, int)),
        restart_keys=restarts,
    )
    assert episodes.valid.all()
    assert_array_equal(episodes.decisions[0], [0, 1, 0, 1, 0])
    assert_array_equal(episodes.steps.truncated[0], [0, 1, 0, 1, 1])
    assert len(np.unique(episodes.steps.obs)) == 9


@pytest.mark.parametrize(
    ("name", "keywords", "cause"),
    [
        ("no-such-thing", {}, "give one of ours"),
        ("landmarks", {"team": True}, "is no team"),
        ("landmarks", {"options": {"size": 3}}, "takes no options"),
        ("landmarks", {"horizon": 0}, "at least 1"),
        ("predator-prey", {"options": {"size": 3}}, "has no option size"),
        ("traffic-junction", {"options": {"difficulty": "mild"}}, "choose easy, medium, hard"),
        ("CartPole-v1", {"options": {"size": object()}}, "fit for JSON"),
    ],
)
def test_what_cannot_be_made_is_named(name, keywords, cause):
    with pytest.raises(costa_jax.InputError, match=cause):
        costa_jax.make_env(name, **keywords)


def test_a_number_past_the_fixed_tasks_is_refused():
    with pytest.raises(costa_jax.InputError, match="tasks 0 to 5, not 6"):
        costa_jax.make_env("cheetah-vel-safe").tasks([0, 6])
