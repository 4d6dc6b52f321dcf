import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import costa_jax
from costa_jax import Choice, Env, InputError, Outcome, Spec
from costa_jax.cli import main
from costa_jax.transfer.config import TransferConfig
from costa_jax.transfer.residual import Residual
from tests.toys import Memoryless

HELD_OUT = 4


class Throttle(Env):
    """A step earns its action, and costs 1 above 0.5."""

    spec = Spec("throttle", 10, (1,), 1, cost_limit=2)

    def reset(self, keys, tasks):
        return jnp.zeros((len(keys), 1))

    def observe(self, state):
        return state

    def step(self, state, action, tasks, active):
        never = jnp.zeros_like(active)
        return state + 0.1, Outcome(action[:, 0], 1.0 * (action[:, 0] > 0.5), never, never)


class Steady(Memoryless):
    """A frozen policy whose action is its choice's boldness."""

    def act(self, obs, choice, spent):
        return choice.boldness[:, None]


@pytest.mark.parametrize("frozen", [-0.3, 0.9], ids=["too slow", "unsafe"])
def test_the_residual_brings_a_frozen_policy_to_just_under_the_speed_limit(frozen):
    env = Throttle()
    collector = costa_jax.make_config("a", "cpu", {"collect.initial_multiplier": 1}).collect
    config = TransferConfig(
        steps=48_000, episodes_per_iteration=32, initial_std=0.2, learning_rate=2e-3
    )
    residual = Residual(config.learner(collector), env.spec)
    key = jax.random.key(0)
    state = residual.begin(key, Choice(jnp.zeros(1), jnp.float32(frozen)))

    def actions():
        return frozen + residual.act(state, jnp.linspace(0, 0.9, 10)[:, None])

    assert_allclose(actions(), frozen)
    spent = 0
    while state.step < config.steps:
        state, row = residual.iterate(env, Steady(), jnp.zeros(1), state, key)
        spent += 32 * row["cost"]
    assert state.learning_cost == pytest.approx(spent)
    assert_allclose(actions(), frozen)  # Nothing is kept without a trial.
    state = residual.try_out(env, Steady(), jnp.zeros(1), state, key)
    assert np.sum(actions() > 0.5) <= 2
    assert actions().mean() > 0.2


def test_a_residual_that_costs_is_not_kept_and_learning_goes_back():
    env = Throttle()
    collector = costa_jax.make_config("a", "cpu").collect
    residual = Residual(TransferConfig().learner(collector), env.spec)
    key = jax.random.key(0)
    inputs = env, Steady(), jnp.zeros(1)
    first = residual.try_out(*inputs, residual.begin(key, Choice(jnp.zeros(1), jnp.zeros(()))), key)

    def pushed(by):
        params = jax.tree.map(lambda x: x, first.learner.model.params)
        last = params["params"]["mean"][max(params["params"]["mean"])]
        last["bias"] = last["bias"] + by
        model = first.learner.model._replace(params=params)
        return first._replace(step=jnp.int32(160), learner=first.learner._replace(model=model))

    kept = [residual.try_out(*inputs, pushed(x), key).kept.step for x in (-0.3, 0.3, 0.9)]
    assert kept == [0, 160, 0]
    after, row = residual.iterate(*inputs, pushed(0.9), key)
    assert row["cost"] == 10
    assert residual.iterate(*inputs, after, key)[1]["cost"] == 0


@pytest.mark.slow
def test_the_command_resumes_and_its_policy_acts_as_it_was_scored(workspace, capsys, monkeypatch):
    def transfer(out):
        assert main(f"transfer run --task {HELD_OUT} --out {out} --json".split()) == 0
        return json.loads(capsys.readouterr().out)

    whole = transfer("whole")
    assert (whole["step"], whole["tasks"][0]["held_out"]) == (1200, True)
    assert (whole["tasks"] == whole["before"]) == (whole["kept_step"] == 0)

    def stop_at_the_second(self, env, agent, task, state, key, iterate=Residual.iterate):
        if state.step:
            raise KeyboardInterrupt
        return iterate(self, env, agent, task, state, key)

    run = costa_jax.load_run("run")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Residual, "iterate", stop_at_the_second)
        costa_jax.transfer_online(run, HELD_OUT, "parts", checkpoint_seconds=0)
    assert costa_jax.load_transfer("parts").evaluate(1)["step"] == 600
    assert transfer("parts")["tasks"] == whole["tasks"]
    assert main(f"transfer run --task {HELD_OUT} --out whole".split()) == 0
    assert "before and after a transfer" in capsys.readouterr().out

    shutil.move("run", "moved")
    with pytest.raises(InputError, match="does not exist"):
        costa_jax.load_transfer("whole")
    policy = costa_jax.load_transfer("whole", costa_jax.load_run("moved"))
    assert policy.evaluate(2)["tasks"] == whole["tasks"]
    obs = np.random.default_rng(0).normal(size=20)
    frozen = policy._agent.act(obs, policy._state.choice)
    corrected = frozen + policy._residual.act(policy._state, obs[None])[0]
    assert_allclose(policy.act(obs), np.clip(corrected, -1, 1), atol=1e-6)
    with pytest.raises(InputError, match="20 finite numbers"):
        policy.act(obs[1:])
    other = run.state._replace(offline_contexts=-run.state.offline_contexts)
    with pytest.raises(InputError, match="another run"):
        costa_jax.load_transfer("whole", type(run)(**vars(run) | {"state": other}))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "say which task"),
        ("--task 6", "tasks 0 to 5"),
        ("--task 0 --out run", "not a transfer one"),
        ("--task 0 --steps 0", "at least 1"),
    ],
)
def test_a_transfer_that_cannot_start_says_why_and_leaves_nothing(workspace, flags, cause, capsys):
    before = set(workspace.rglob("*"))
    assert main(f"transfer run {flags}".split()) == 2
    assert cause in capsys.readouterr().err
    assert set(workspace.rglob("*")) == before
