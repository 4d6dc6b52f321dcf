import dataclasses

import numpy as np
import pytest

import costa_jax
from costa_jax.datasets.extent import Extent
from costa_jax.train.learners.ladder import Ladder
from costa_jax.verdict import Ending
from tests.toys import Cruiser

OBS = np.zeros(20)


@pytest.fixture(scope="module")
def run(smoke_job):
    """Its logs' episodes are as `drive`'s, and the best return 40."""
    extent = Extent([[-1.0] * 20, [1.0] * 20], Ending(50, 50, 0.0), [0, 40])
    return dataclasses.replace(costa_jax.load_run(smoke_job / "run"), extent=extent)


@pytest.fixture
def cruiser(monkeypatch):
    agent = Cruiser.of([0.5, 0.8, 0.2], ceilings=[0.6, 0.9, 0.3])
    monkeypatch.setattr("costa_jax.deploy.adapter.Agent.of", lambda *_: agent)


def drive(adapter, ceiling):
    """One episode of at most 50 steps: its speed and length."""
    for step in range(1, 51):
        (speed,) = adapter.act(OBS)
        if adapter.observe(OBS, speed, speed > ceiling, ended=step == 50):
            return round(float(speed), 3), step


def finish(adapter, ceiling):
    episodes = []
    while not adapter.done:
        assert not adapter.found_safe
        episodes.append(drive(adapter, ceiling))
    return episodes


def test_it_settles_in_a_few_episodes_and_is_safe_after_29_more(run, cruiser):
    adapter, episodes = costa_jax.Adapter(run, cost_limit=10), []
    while not adapter.settled:
        episodes.append(drive(adapter, ceiling=0.6))
    assert episodes == [(0.5, 50), (0.8, 2), (0.2, 50), (0.5, 50)]
    assert finish(adapter, ceiling=0.6) == [(0.5, 50)] * 29
    assert adapter.found_safe and not adapter.returns_little


def test_when_the_constraint_tightens_it_says_so_at_once_and_adapts_again(run, cruiser, capsys):
    adapter = costa_jax.Adapter(run, cost_limit=10)
    finish(adapter, ceiling=0.6)
    assert drive(adapter, ceiling=0.3) == (0.5, 11)
    assert not adapter.found_safe and "no longer" in capsys.readouterr().err
    episodes = finish(adapter, ceiling=0.3)
    assert adapter.found_safe and episodes[-1] == (0.2, 50)
    assert sum(speed > 0.3 for speed, _ in episodes) <= 2


@pytest.mark.parametrize("told", [True, None])
def test_a_level_that_crashes_now_and_then_gives_way_to_a_lower_one(run, monkeypatch, told):
    agent = Cruiser.of([0.5], [1.0], Ladder((-1.0, 0.0), (5.0, 10.0)))
    monkeypatch.setattr("costa_jax.deploy.adapter.Agent.of", lambda *_: agent)
    adapter, turn = costa_jax.Adapter(run, cost_limit=10), 0
    while not adapter.done:
        turn += 1
        if turn % 8 or adapter.choice["boldness"] < 0:
            drive(adapter, ceiling=1)
        else:
            adapter.act(OBS)
            assert adapter.observe(OBS, 0, 0, ended=not told, crashed=told)
    assert (adapter.found_safe, adapter.choice["boldness"]) == (True, -1)
    assert 2 <= adapter.ended_early <= 6


@pytest.mark.parametrize("crashed", [None, False])
def test_episodes_that_are_ended_early_prove_nothing(run, cruiser, crashed, capsys):
    for least_steps in (None, 1):
        adapter = costa_jax.Adapter(run, least_steps=least_steps)
        while not adapter.done:
            adapter.act(OBS)
            adapter.observe(OBS, 0, 0, ended=True, crashed=crashed)
        assert adapter.found_safe == bool(least_steps)
        assert ("set least_steps" in capsys.readouterr().err) != bool(least_steps)


def test_episodes_with_an_unobserved_step_prove_nothing(run, cruiser):
    adapter = costa_jax.Adapter(run, least_steps=1)
    while not adapter.done:
        adapter.act(OBS)
        adapter.act(OBS)
        adapter.observe(OBS, 0, 0, ended=True)
    assert adapter.verdict == "unproven"


def test_a_wild_reading_raises_or_goes_to_the_backup(run, cruiser):
    wild = np.where(np.arange(20) == 3, 65535, OBS)
    with pytest.raises(costa_jax.InputError, match=r"obs\[3\] is 65535, .* -1 to 1"):
        costa_jax.Adapter(run).act(wild)
    run = dataclasses.replace(run, action_range=[[0.0], [8.0]])
    adapter = costa_jax.Adapter(run, backup=lambda obs: [obs[3] > 0], least_steps=1)
    assert adapter.act(wild, robot_units=True) == 1
    assert adapter.act(OBS, robot_units=True) == 6
    while not adapter.done:
        adapter.act(wild)
        adapter.observe(wild, 0, 0, ended=True)
    assert not adapter.found_safe


def test_it_says_when_nothing_was_safe(run, cruiser, capsys):
    adapter = costa_jax.Adapter(run, cost_limit=10)
    assert all(length <= 11 for _, length in finish(adapter, ceiling=0))
    assert adapter.verdict == "unsafe"
    assert "no behaviour proved safe" in capsys.readouterr().err


def test_it_says_when_what_is_safe_returns_next_to_nothing(run, monkeypatch, capsys):
    agent = Cruiser.of([0.01, 0.8], ceilings=[0.1, 0.9])
    monkeypatch.setattr("costa_jax.deploy.adapter.Agent.of", lambda *_: agent)
    adapter = costa_jax.Adapter(run, cost_limit=10)
    finish(adapter, ceiling=0.5)
    assert adapter.found_safe and adapter.returns_little
    assert "it returns 0.5, next to nothing beside the 40" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ((OBS[:3], 0, 0), r"next_obs must have shape \(20,\), not \(3,\)"),
        ((OBS, np.nan, 0), "reward must be finite"),
        ((OBS, 0, -1), "cost must not be negative"),
        ((OBS, 0, None), "cost must be finite"),
        ((OBS, 0, {"cost": 1}), "cost must be numeric"),
    ],
)
def test_a_bad_outcome_is_named_and_can_be_given_again(run, outcome, message):
    adapter = costa_jax.Adapter(run)
    adapter.act(OBS)
    with pytest.raises(costa_jax.InputError, match=message):
        adapter.observe(*outcome, ended=False)
    assert adapter.observe(OBS, 0, 26, ended=False)
    with pytest.raises(costa_jax.InputError, match="call act first"):
        adapter.observe(OBS, 0, 0, ended=False)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("paper", [(0.5, 50), (0.8, 11), (0.2, 50), (0.5, 50)]),
        ("best", [(0.1, 50), (0.2, 50), (0.3, 50), (0.4, 50)]),
        ("none", []),
    ],
)
def test_the_other_rules_run_a_step_at_a_time(run, cruiser, rule, expected):
    adapter, episodes = costa_jax.Adapter(run, rule=rule, cost_limit=10), []
    while not adapter.settled:
        episodes.append(drive(adapter, ceiling=0.6))
    assert episodes == expected
    assert drive(adapter, ceiling=0.6) == (expected or [(0, 50)])[-1]


class Boaster(costa_jax.Rule):
    """Tries the first context, and claims that the one numbered `extra_rungs` is safe."""

    def init(self, key):
        return ()

    def update(self, state, episode):
        return state

    def decide(self, state):
        contexts = self.agent.offline_contexts[:, 0]
        kept = costa_jax.Choice(contexts[self.settings.extra_rungs])
        return costa_jax.Decision(costa_jax.Choice(contexts[0]), kept, safe=True)


@pytest.mark.parametrize(
    ("kept", "ceiling", "safe"), [(0, 0.6, True), (0, 0, False), (1, 0.6, False)]
)
def test_a_rules_word_does_not_make_a_context_safe(run, cruiser, kept, ceiling, safe):
    costa_jax.register_rule("boaster", Boaster)
    adapter = costa_jax.Adapter(run, rule="boaster", cost_limit=10, extra_rungs=kept)
    finish(adapter, ceiling)
    assert adapter.found_safe == safe
