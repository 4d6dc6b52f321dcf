import numpy as np
import pytest

import costa_jax
from tests.toys import Cruiser

OBS = np.zeros(20)


@pytest.fixture(scope="module")
def run(smoke_job):
    return costa_jax.load_run(smoke_job / "run")


@pytest.fixture
def cruiser(monkeypatch):
    agent = Cruiser.of([0.5, 0.8, 0.2], ceilings=[0.6, 0.9, 0.3])
    monkeypatch.setattr("costa_jax.adapt.adapter.Agent.of", lambda *_: agent)


def drive(adapter, ceiling):
    """One episode of at most 50 steps: its speed and length."""
    for step in range(1, 51):
        (speed,) = adapter.act(OBS)
        if adapter.observe(OBS, speed, speed > ceiling, ended=step == 50):
            return round(float(speed), 3), step


def test_it_stops_a_wrong_context_early_and_settles_on_the_right_one(run, cruiser):
    adapter, episodes = costa_jax.Adapter(run, cost_limit=10), []
    while not adapter.done:
        assert not adapter.found_safe
        episodes.append(drive(adapter, ceiling=0.6))
    assert episodes == [(0.5, 50), (0.8, 2), (0.2, 50), (0.5, 50)]
    assert adapter.found_safe
    # From then on the choice stands, and the limit still stops an episode.
    assert [drive(adapter, ceiling) for ceiling in (0, 0, 0.6)] == [(0.5, 11), (0.5, 11), (0.5, 50)]


def test_it_says_when_nothing_was_safe(run, cruiser, capsys):
    adapter = costa_jax.Adapter(run, cost_limit=10)
    while not adapter.done:
        assert drive(adapter, ceiling=0)[1] <= 11
    assert not adapter.found_safe
    assert "no context proved safe" in capsys.readouterr().err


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
    while not adapter.done:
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
    ("kept", "ceiling", "safe"), [(0, 0.6, True), (0, 0, False), (2, 1, False)]
)
def test_a_rules_word_does_not_make_a_context_safe(run, cruiser, kept, ceiling, safe):
    costa_jax.register_rule("boaster", Boaster)
    adapter = costa_jax.Adapter(run, rule="boaster", cost_limit=10, extra_rungs=kept)
    while not adapter.done:
        assert drive(adapter, ceiling)[1] == (50 if ceiling else 11)
    assert adapter.found_safe == safe
