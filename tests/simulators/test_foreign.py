"""The costs and the copies of others' environments, as the companions step them."""

import itertools
import types

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import costa_jax
from tests.companions.toy_envs import Oven

KEYS = jax.random.split(jax.random.key(0), 3)
NUMBERS = itertools.count()


@pytest.fixture
def make(monkeypatch):
    def make(horizon=20, **keywords):
        name = f"Oven{next(NUMBERS)}-v0"
        spec = gymnasium.envs.registration.EnvSpec(
            name, lambda: Oven(**keywords), None, False, horizon
        )
        monkeypatch.setitem(gymnasium.registry, name, spec)
        return costa_jax.make_env(name)

    return make


def costs(env):
    action = jnp.ones((3, env.spec.agents), int) if env.spec.agents else jnp.ones((3, 1))
    with env.running():
        return costa_jax.rollout(env, lambda *_: action, jnp.zeros(3, int), KEYS).costs.tolist()


def test_a_step_of_six_values_has_its_cost_third(make):
    env = make(tell=lambda time: (time / 2, False, False, {}))
    assert (costs(env), env.tells) == ([sum(range(21)) / 2] * 3, {"cost"})


@pytest.mark.parametrize(
    ("info", "cause"),
    [
        (lambda time: {"cost": 1} if time > 5 else {}, "some steps give no"),
        (lambda time: {"cost": 1} if time < 5 else {}, "some steps give no"),
        (lambda time: {"cost": -(time > 5)}, "must not be negative"),
        (lambda time: {"cost": np.nan}, "not finite"),
    ],
)
def test_a_cost_that_is_missing_or_negative_is_refused(make, info, cause):
    with pytest.raises(costa_jax.InputError, match=cause):
        make(tell=lambda time: (False, False, info(time)))


def test_no_penalty_is_learnt_from_costs_that_are_not_there(tmp_path):
    with pytest.raises(costa_jax.InputError, match="there are none in Aim-v0"):
        costa_jax.train_continual(tmp_path, tasks=["Aim-v0"], method="finetune", cost_weight=1)


def randomness():
    rng = np.random.default_rng(0)
    return {
        "none": {},
        "from the global generator": {"noise": lambda: np.random.normal()},
        "that ignores the seed": {"noise": lambda: rng.normal(0, 0.1), "start": rng.normal},
        "that takes turns": {"start": itertools.cycle([0.0, 1.0]).__next__},
        "that drifts": {"start": itertools.count(0.0).__next__},
    }


@pytest.mark.parametrize("kind", randomness())
def test_copies_are_refused_for_shared_state_and_not_for_randomness(make, kind):
    np.random.seed(1)
    make(**randomness()[kind])
    assert np.random.random() == np.random.RandomState(1).random()
    with pytest.raises(costa_jax.InputError, match="share one simulator or global state"):
        make(state=types.SimpleNamespace(), **randomness()[kind])


@pytest.mark.slow
def test_so_they_are_for_a_clock_that_shows_only_in_late_costs(make):
    clock = []

    def tell(time):
        clock[:] = [None] * (1 if time == 1 else len(clock) + 1)
        return len(clock) > 130, False, False, {}

    with pytest.raises(costa_jax.InputError, match="global state"):
        make(150, tell=tell)


def team(**options):
    return costa_jax.make_env("tests.companions.toy_envs:PAYING", team=True, options=options)


@pytest.mark.parametrize("six", [False, True])
def test_a_team_pays_every_agents_cost_and_needs_them_all(six):
    assert costs(team(costs={"a": 1, "b": 10}, six=six)) == [33] * 3
    for options, cause in (
        ({"costs": {"a": 1}}, "some steps give no"),
        ({"costs": {"a": 1, "b": -1}}, "must not be negative"),
        ({"costs": {"a": 1, "b": 1}, "shared": True}, "global state"),
    ):
        with pytest.raises(costa_jax.InputError, match=cause):
            team(**options, six=six)


def test_an_environment_that_the_users_script_defines_reaches_the_workers(monkeypatch):
    class Own(Oven):
        def __init__(self):
            super().__init__(lambda _: (2, False, False, {}))

    monkeypatch.setattr("__main__.Own", Own, raising=False)
    spec = gymnasium.envs.registration.EnvSpec("Own-v0", "__main__:Own", None, False, 5)
    monkeypatch.setitem(gymnasium.registry, "Own-v0", spec)
    assert costs(costa_jax.make_env("Own-v0")) == [10] * 3


def test_two_environments_share_their_processes_and_keep_their_own_episodes(make):
    envs = [make(4, start=lambda x=x: x) for x in (0.0, 100.0)]
    tasks, active = jnp.zeros(3, int), jnp.ones(3, bool)
    states = [env.reset(KEYS, tasks) for env in envs]
    for env, state, heat in zip(envs, states, (1, 101), strict=True):
        after, _ = env.step(state, jnp.ones((3, 1)), tasks, active)
        assert env.observe(after)[:, 0].tolist() == [heat] * 3
    assert envs[0].family.pool.workers is envs[1].family.pool.workers
