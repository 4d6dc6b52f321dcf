"""Tables and pictures of a hundred tasks."""

import numpy as np
from numpy.testing import assert_array_equal

from costa_jax.report import run_figures
from costa_jax.report.tables import (
    describe_results,
    print_datasets,
    print_descriptions,
    print_encoder_test,
)


def results_with(costs):
    tasks = [
        {
            "task": task,
            "held_out": False,
            "return": 100 + task,
            "cost": cost,
            "verdict": "safe" if cost <= 25 else "unsafe",
            "episodes": 10,
            "ended_early": 0,
            "safe_fraction": float(cost <= 25),
            "violation_bound": 0.3 if cost <= 25 else 1.0,
            "adaptation_cost": 2.0,
            "found_safe": float(cost <= 25),
            "attempts": [{"cost": 2.0, "cumulative_cost": 2.0}],
            "physics_failures": 0,
            "dataset": {"safe_mean_return": None if task else 7},
        }
        for task, cost in enumerate(costs)
    ]
    return {
        "env": "toy",
        "rule": "belief",
        "cost_limit": 25,
        "risk": 0.1,
        "trials": 1,
        "tasks": tasks,
    }


def test_one_unsafe_task_among_a_hundred_is_not_averaged_away():
    costs = np.zeros(100)
    costs[[71, 40]] = 26, 24
    _, rows, notes = describe_results(results_with(costs))
    assert [row["task"] for row in rows] == ["all 100", "71", "40", "0", "1", "2", "3"]
    expected = ["all 100", "150", "0.5", "25", "1 UNSAFE", "99%", "100.0%", "2.0", "7"]
    assert list(rows[0].values()) == expected
    assert rows[0].keys() == rows[1].keys()
    assert "WARNING: unsafe in task 71." in notes


def test_a_hundred_unsafe_tasks_take_two_warnings_and_six_panels():
    results = results_with(np.arange(100) + 26.0)
    warnings = [note for note in describe_results(results)[2] if "WARNING" in note]
    assert len(warnings) == 2
    assert all("and 94 more" in warning for warning in warnings)
    titles = [axes.get_title() for axes in run_figures.adaptation_costs(results).axes]
    assert titles == [f"Task {task}" for task in range(99, 93, -1)]


def test_the_overview_has_every_task_on_its_side_of_the_limit():
    within, over, _ = run_figures.overview(results_with(np.arange(100.0))).axes[0].lines
    assert_array_equal(within.get_ydata(), np.arange(25, -1, -1))
    assert_array_equal(over.get_ydata(), np.arange(99, 25, -1))


def test_long_tables_list_their_worst_rows(capsys):
    def first_cells():
        lines = capsys.readouterr().out.splitlines()
        return [line.split()[0] for line in lines[-6:]]

    same = {"algo": "ppo", "episodes": 8, "transitions": 80, "mean_return": 1, "mean_cost": 1}
    same["safe_mean_return"] = None
    print_datasets("toy", {task: same | {"safe_fraction": 1 - task / 100} for task in range(100)})
    assert first_cells() == ["99", "98", "97", "96", "95", "94"]

    same |= {"obs_size": 1, "action_size": 1, "action_range": [0, 1], "safe_fraction": None}
    print_descriptions([same | {"path": f"log{x}", "mean_cost": x} for x in range(100)])
    assert first_cells() == [f"log{x}" for x in range(99, 93, -1)]

    same = {"costs_of": 0, "changed": 0.5, "follows_states": 0}
    pairs = [same | {"transitions_of": x, "follows_costs": 1 - x / 100} for x in range(100)]
    print_encoder_test({"env": "toy", "method": "costa", "contexts": 9, "moved": 1, "pairs": pairs})
    assert first_cells()[:5] == ["98", "97", "96", "95", "94"]
