"""Logs that cannot teach are called out, and those that can are left in peace."""

import numpy as np
import pytest

from costa_jax.datasets.diagnosis import diagnose, is_useless
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.storage import Log, write_log
from costa_jax.datasets.transition import Transition
from tests.toys import transitions


def walk(seed, wall=4.0):
    """100 random walks of 20 steps, each of which costs 1 beyond a wall."""
    action = np.random.default_rng(seed).uniform(-1, 1, (100, 20)).astype("f")
    after = action.cumsum(axis=1)
    before = np.pad(after, ((0, 0), (1, 0)))[:, :-1]
    last = np.arange(2000) % 20 == 19
    obs, action, next_obs = (x.reshape(-1, 1) for x in (before, action, after))
    cost = np.float32(after.ravel() > wall)
    return Transition(obs, action, action[:, 0], cost, next_obs, last & False, last)


def faults(*logs, limit=2, names=()):
    logs = [Log(steps, {"cost_names": list(names)}) for steps in logs]
    return list(diagnose("abcdef"[: len(logs)], logs, Limit.of(limit), imitates=True))


def test_sound_logs_get_no_warning():
    assert faults(walk(0), walk(1, 3)) == []
    # Nearly all of these episodes are alike in the two, and the rest are the lesson.
    assert faults(walk(0, 5), walk(0, 5.5)) == []
    assert faults(walk(0), walk(0)._replace(reward=-walk(0).reward)) == []
    effort = walk(0).action[:, 0] ** 2
    assert faults(walk(0)._replace(cost=effort), limit=6) == []


def test_a_copy_is_found_though_rounded_reordered_and_in_part():
    rows = np.arange(2000).reshape(100, 20)[:20:-1].ravel()
    copy = Transition(*(x[rows] if x.dtype == bool else x[rows].round(6) for x in walk(0)))
    [line] = faults(walk(0), walk(1), copy)
    assert line.startswith("c: the episodes, rewards and costs are those of a")


def test_logs_with_one_fault_share_a_line():
    [line] = faults(*(walk(seed, 99) for seed in range(5)), walk(5))
    assert line.startswith("a, b, c and 2 more: no step has a cost")


def test_cost_everywhere_and_no_safe_episode():
    assert "nearly every step has a cost" in faults(walk(0, -99), limit=20)[0]
    cost = np.float32(np.arange(2000) % 20 < 3)
    assert "no episode is within the cost limit of 2" in faults(walk(0)._replace(cost=cost))[0]
    cost[0] = 0
    assert "too few episodes are within" in faults(walk(0)._replace(cost=cost))[0]


def test_each_of_several_costs_is_judged():
    steps = walk(0)._replace(cost=np.column_stack([walk(0).cost, np.zeros(2000)]))
    [line] = faults(steps, limit={"bumps": 2, "heat": 2}, names=["bumps", "heat"])
    assert "no step has the cost heat" in line


def test_a_long_log_without_ends_is_suspect():
    steps = walk(0)._replace(truncated=np.arange(2000) == 1999)
    [line] = faults(steps._replace(next_obs=np.roll(steps.obs, -1)), limit=1000)
    assert "all steps make one episode" in line


@pytest.mark.parametrize("command", ["info", "import lab"])
def test_the_commands_say_so_once(command, costa, tmp_path):
    for name in "ab":
        write_log(tmp_path / f"{name}.npz", Log(walk(0, -99), {}))
    status, _, err = costa(f"{command} a.npz b.npz --cost-limit 2")
    assert status == 0
    assert [line[:32] for line in err.splitlines()] == [
        "Warning: a.npz, b.npz: nearly ev",
        "Warning: a.npz, b.npz: no episod",
        "Warning: b.npz: the episodes, re",
    ]


def test_a_collector_that_learned_to_stand_still_left_useless_logs():
    rng = np.random.default_rng(0)
    luck, progress = rng.normal(0, 10, 200), np.linspace(0, 1, 200)

    def useless(returns, costs):
        return is_useless(transitions(np.zeros(200), luck, returns, costs), Limit.of(1))

    assert useless(luck * (1 - progress) ** 4, 5 * (progress < 0.1))
    assert useless(luck + 300 * progress, 5 * (progress > 0.05))  # Only unsafe ones pay.
    assert not useless(luck + 300 * progress, 5 * (progress < 0.1))
