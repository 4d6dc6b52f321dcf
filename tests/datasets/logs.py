"""A cart's known trajectory, and the ways in which loggers write one."""

import csv
import gzip
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

HORIZON = 20
NAMES = "--obs-columns x,speed --action-columns push"
COLUMNS = {"obs": ["x", "speed"], "action": "push"}


def drive(seed=0, episodes=12, falls=False):
    """Each episode's rows. An episode that `falls` ends at a wall."""
    rng = np.random.default_rng(seed)
    log = []
    for episode in range(episodes):
        x, speed, rows = rng.uniform(-1, 1), rng.uniform(0.5, 1.5), []
        for step in range(HORIZON):
            push = rng.uniform(-1, 1)
            row = {"episode": episode, "step": step, "x": x, "speed": speed, "push": push}
            speed += 0.1 * push + rng.normal(0, 0.003)
            x += 0.1 * speed
            fell = falls and x > 2.2
            row |= {"reward": speed, "cost": float(speed > 1), "next_x": x, "next_speed": speed}
            row["done"] = fell or step == HORIZON - 1
            rows.append(row | {"terminated": fell, "truncated": step == HORIZON - 1 and not fell})
            if fell:
                break
        log.append(rows)
    return log


def flat(log):
    return [row for rows in log for row in rows]


def stamped(log):
    start = datetime(2024, 2, 28, 23, 59, 40)
    moments = (start + timedelta(seconds=0.1 * x) for x in range(10**6))
    return [[row | {"timestamp": next(moments).isoformat(" ")} for row in rows] for rows in log]


def in_turn(log, robots):
    """As many rows of each robot as the others have, which a vector environment gives."""
    own = [[row | {"env_id": x} for row in flat(log[x::robots])] for x in range(robots)]
    return [rows[at] for at in range(max(map(len, own))) for rows in own if at < len(rows)]


def write(rows, marks=("episode", "terminated"), name="a.csv", separator=","):
    keys = ["x", "speed", "push", "reward", "cost", *marks]
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".npz"):
        np.savez(name, **{key: [row[key] for row in rows] for key in keys})
        return name
    with (gzip.open if name.endswith(".gz") else open)(name, "wt", newline="") as file:
        table = csv.DictWriter(file, keys, extrasaction="ignore", delimiter=separator)
        table.writeheader()
        table.writerows(rows)
    return name


def assert_holds(steps, log):
    """The same episodes, in any order."""
    ends = np.flatnonzero(steps.done) + 1
    columns = np.column_stack([steps.obs, steps.action, steps.reward, steps.cost, steps.terminated])
    found = sorted(np.split(columns, ends[:-1]), key=lambda rows: rows[0, 0])
    keys = "x", "speed", "push", "reward", "cost", "terminated"
    true = [[[row[key] for key in keys] for row in rows] for rows in log]
    assert list(map(len, found)) == list(map(len, sorted(true)))
    assert_allclose(np.vstack(found), np.vstack(sorted(true)), rtol=1e-6)
    assert_array_equal(steps.next_obs[:-1][~steps.done[:-1]], steps.obs[1:][~steps.done[:-1]])
    # A final observation is the true one, or else the last stands in for it.
    for final, last in zip(steps.next_obs[steps.done], steps.obs[steps.done], strict=True):
        assert np.array_equal(final, last) or np.isclose(
            final[0], last[0] + 0.1 * final[1], 0, 1e-5
        )
