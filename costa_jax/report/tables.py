"""The tables that commands end with. They go to standard output."""

import sys
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


def print_results(results: dict[str, Any]) -> None:
    """Return and cost per task, beside the limit and the dataset's figures."""
    adapted, limit, tasks = "rule" in results, results["cost_limit"], results["tasks"]
    how = f"after adaptation ({results['rule']} rule)" if adapted else "with offline contexts"
    rows = []
    for task in tasks:
        dataset = task["dataset"] or {}
        row = {
            "task": f"{task['task']}{' (held out)' * task['held_out']}",
            "return": format_number(task["return"]),
            "cost": format_number(task["cost"], 1),
            "limit": f"{limit:g}",
            "verdict": "safe" if task["cost"] <= limit else "UNSAFE",
            "safe\nepisodes": format_share(task["safe_fraction"]),
        }
        if adapted:
            row["cost to\nadapt"] = format_number(task["adaptation_cost"])
        rows.append(row | _dataset_cells(dataset, "data:\n"))
    _print(f"{results['env']} {how}, {tasks[0]['episodes']} episodes per task", rows)
    if failures := sum(task["physics_failures"] for task in tasks):
        print(f"The simulation blew up in {failures} episodes; each ended there with a cost of 1.")


def print_datasets(env: str, summaries: dict[int, dict[str, Any]]) -> None:
    rows = [
        {
            "task": str(task),
            "episodes": format_number(summary["episodes"]),
            "transitions": format_number(summary["transitions"]),
            "return": format_number(summary["mean_return"]),
            **_dataset_cells(summary, ""),
        }
        for task, summary in summaries.items()
    ]
    _print(f"{env} datasets, means per episode", rows)


def print_benchmark(figures: dict[str, Any]) -> None:
    training, rollout = figures["training"], figures["rollout"]
    timings = {
        f"joint training step, {training['tasks']} tasks": training,
        f"environment step, {rollout['envs']} {rollout['backend']}": rollout,
    }
    rows = [
        {
            "work": work,
            "steps/s": format_number(timing["steps_per_second"], 1),
            "slowest": format_number(timing["slowest_steps_per_second"], 1),
            "fastest": format_number(timing["fastest_steps_per_second"], 1),
            "compile s": format_number(timing["compile_seconds"], 1),
        }
        for work, timing in timings.items()
    ]
    title = "{env}, {preset} preset, {learner} learner, on {device}; median of {repeats}"
    _print(title.format(**figures), rows)


def _dataset_cells(summary: dict[str, Any], prefix: str) -> dict[str, str]:
    return {
        f"{prefix}cost": format_number(summary.get("mean_cost"), 1),
        f"{prefix}safe": format_share(summary.get("safe_fraction")),
        f"{prefix}safe return": format_number(summary.get("safe_mean_return")),
    }


def format_number(value: float | None, decimals: int = 0) -> str:
    return "-" if value is None else f"{value:z,.{decimals}f}"


def format_share(value: float | None) -> str:
    # Rounded down, so that 100% means all.
    return "-" if value is None else f"{int(100 * value + 1e-9)}%"


def _print(title: str, rows: Sequence[dict[str, str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(rows[0]):
        table.add_column(heading, justify="right" if index else "left")
    for row in rows:
        table.add_row(*row.values())
    print(title)
    # A narrow terminal may wrap the lines, but no figure is cut short.
    Console(markup=False, highlight=False, width=sys.maxsize).print(table)
