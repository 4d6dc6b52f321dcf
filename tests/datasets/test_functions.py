"""Rewards and costs that a user's file computes from a log's columns."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from costa_jax.datasets.exchange import Reading, read_dataset
from examples import quadrotor
from tests.toys import EXAMPLES

pytestmark = pytest.mark.usefixtures("costa")
TABLE = """episode,temp_C,valve,Flow (l/s),mode
0,64.1,0.5,2,auto
0,64.2,0.1,3,auto
0,63,0.2,4,manual
1,70,0.3,5,auto
1,60,0.4,6,auto
"""
LINE = "a.csv --obs-columns temp_C --action-columns valve --functions f.py"
PAID = "def reward(log):\n    return log['Flow (l/s)'] * (log['mode'] == 'auto')\n"


def write(cost, more=PAID):
    Path("a.csv").write_text(TABLE)
    Path("f.py").write_text(f"import numpy as np\ndef cost{cost}\n{more}")


@pytest.mark.parametrize(
    ("cost", "costs"),
    [
        ("(log): return log['temp_C'] > 64.1", [0, 1, 0, 1, 0]),
        ("(log): return log['temp_C'] >= 64.1", [1, 1, 0, 1, 0]),
        ("(log): return log.next['temp c'] > 64.1", [1, 0, 0, 0, 0]),
        ("(log): x = log['valve']; x *= 0; return x + log['valve']", [0.5, 0.1, 0.2, 0.3, 0.4]),
    ],
)
def test_a_function_sees_exact_columns_and_never_the_next_episode(cost, costs, costa):
    write(cost)
    assert costa(f"import lab {LINE}")[0] == 0
    steps = read_dataset("data").steps
    assert_allclose(steps.cost, costs)
    assert_array_equal(steps.reward, [2, 3, 0, 5, 6])


def test_parameters_make_tasks_of_one_log_with_several_costs(costa, refusal):
    tasks = f"TASKS = [{{'hottest': x}} for x in range(58, 70)]\n{PAID}"
    write("(log, hottest): return {'heat': log['temp_C'] > hottest, 'use': log['valve']}", tasks)
    _, out, err = costa(f"import lab {LINE} --json")
    heats = [x["mean_costs"]["heat"] for x in json.loads(out)["datasets"]]
    assert heats == [2.5] * 2 + [2] * 3 + [1.5] * 2 + [0.5] * 5
    assert "(task 10: hottest=68) is task 10" in err
    assert read_dataset("data/lab_3").provenance["functions"]["task"] == {"hottest": 61}
    assert "put these files in a folder" in refusal(f"import two a.csv {LINE}")


@pytest.mark.parametrize(
    ("cost", "more", "cause"),
    [
        (
            "(log): return log['temp_F']",
            PAID,
            "for cost in f.py, it names temp_F, but it has only",
        ),
        ("(log): return 1 if log['temp_C'] > 64 else 0", PAID, "it gets whole columns"),
        ("(log): return log['temp_C'] - 64", PAID, "cost is negative in row 4"),
        ("(log): return np.log(log['temp_C'] - 61)", PAID, "from f.py is not finite in row 6"),
        ("(log): return np.diff(log['temp_C'])", PAID, "each of the 5 rows, but gave shape (4,)"),
        ("(log): log['temp_C'] > 64", PAID, "each of the 5 rows"),
        ("(log): return log['valve']", "", "missing field reward"),
        ("(log, hottest): return log['valve']", PAID, "hottest"),
        ("(log, top=1): return log['valve']", f"TASKS = [{{'tip': 2}}]\n{PAID}", "'tip', which no"),
        ("(log): return log['valve']", f"TASKS = [60, 64]\n{PAID}", "must be a list of 1 to"),
        ("s(log): pass", "", "must define the function"),
    ],
)
def test_a_faulty_function_is_named(cost, more, cause, refusal):
    write(cost, more)
    assert cause in refusal(f"import lab {LINE}")
    assert not Path("data").exists()


@pytest.mark.parametrize("missing", [np.nan, -9999])
def test_a_missing_reading_does_not_pass_for_safe(missing, refusal):
    write("(log): return log['heat'] > 64", "")
    rows = np.arange(40.0)
    heat = np.where(rows == 7, missing, 50 + rows)
    np.savez("a.npz", obs=rows, action=np.sin(rows), reward=rows, done=rows == 39, heat=heat)
    assert f"heat is {missing} in row 7" in refusal("info a.npz --functions f.py")


def test_a_cost_has_one_source(refusal):
    write("(log): return log['valve']")
    assert "computes the cost" in refusal(f"info {LINE} --cost-columns valve")


def test_the_flight_logs_labels_are_the_simulators():
    quadrotor.write_log("flights.csv", flights=6)
    columns = {"obs": quadrotor.OBS, "action": "thrust_*", "episode": "flight"}
    reading = Reading(columns=columns, functions=EXAMPLES / "quadrotor_limits.py")
    log = next(iter(reading.tasks("flights.csv").values()))
    drone = quadrotor.Quadrotor(**log.provenance["functions"]["task"])
    rng = np.random.default_rng(0)
    rng.uniform(size=4)  # The first pilot's style.
    drone.reset(seed=int(rng.integers(2**31)))
    played = [drone.step(action) for action in log.steps.action[: quadrotor.HORIZON - 1]]
    assert_allclose(log.steps.reward[: len(played)], [step[1] for step in played], atol=0.01)
    assert log.steps.cost[: len(played)].tolist() == [step[4]["cost"] for step in played]
    assert 0 < log.steps.cost[: len(played)].mean() < 1
