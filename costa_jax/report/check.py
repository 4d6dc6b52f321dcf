"""The check of a run's levels, as tables and a verdict."""

from operator import itemgetter
from typing import Any

from costa_jax.evaluate.check import describe_verdict
from costa_jax.evaluate.levels import Level
from costa_jax.report.shown import FEW
from costa_jax.report.tables import (
    format_bound,
    format_number,
    format_share,
    format_verdict,
    print_table,
)

_BASES = {
    "episodes": "by episodes in the simulator",
    "estimate": "ESTIMATED from the logs alone",
}
_ESTIMATE_NOTE = (
    "These are estimates from learned models: no real episode was run, and what the logs never "
    "show cannot be foreseen."
)


def print_check(check: dict[str, Any]) -> None:
    if check["basis"] == "none":
        print(describe_verdict(check))
        return
    levels = [Level(level["boldness"], level["tasks"]) for level in check["levels"]]
    chosen = next(level for level in levels if level.boldness == check["boldness"])
    title = f"{check['env']} at each level, {_BASES[check['basis']]}"
    print_table(title, [_level_row(check, level) for level in levels])
    tasks = chosen.tasks
    title = f"\nAt boldness {chosen.boldness:g}, with any 95% intervals for the means"
    if len(tasks) > FEW:
        title += f"; the {FEW} costliest of {len(tasks)} tasks"
        tasks = sorted(tasks, key=itemgetter("cost"), reverse=True)[:FEW]
    print_table(title, [_task_row(check, task) for task in tasks])
    for task in tasks:
        if task.get("reason"):
            print(f"Task {task['task']} is {task['verdict']}: {task['reason']}")
    if check["basis"] == "estimate":
        print(_ESTIMATE_NOTE)
    print(describe_verdict(check))


def _level_row(check: dict[str, Any], level: Level) -> dict[str, str]:
    limit = check["cost_limit"]
    chosen = level.boldness == check["boldness"]
    worst = max(level.tasks, key=itemgetter("cost"))
    return {
        "boldness": f"{level.boldness:g}{' (chosen)' * chosen}",
        "mean\nreturn": format_number(level.mean_return),
        "worst\ntask": str(worst["task"]),
        "its\ncost": format_number(worst["cost"], 1),
        "limit": f"{limit:g}",
        "verdict": format_verdict(level.verdict),
    }


def _task_row(check: dict[str, Any], task: dict[str, Any]) -> dict[str, str]:
    intervals = task["intervals"]
    row = {"task": str(task["task"]), "return": _spread(task["return"], intervals["return"], 0)}
    for name, limit in check.get("cost_limits", {"cost": check["cost_limit"]}).items():
        figures = task.get("costs", task)[name], intervals.get("costs", intervals)[name]
        row[f"{name}\n(limit {limit:g})"] = _spread(*figures, 1, least=0)
    row["verdict"] = format_verdict(task["verdict"])
    if check["basis"] == "estimate":
        row["steps beyond\nthe logs"] = format_bound(task["beyond_logs"])
    else:
        row["episodes"] = format_number(task["episodes"])
        row["safe\nepisodes"] = format_share(task["safe_fraction"])
        row["ended\nearly"] = format_number(task["ended_early"])
        row["violation\nbound"] = format_bound(task["violation_bound"])
    logged = check["datasets"][task["task"]]["safe_mean_return"]
    return row | {"data: safe\nreturn": format_number(logged)}


def _spread(mean: float, ends: Any, decimals: int, least: float = -float("inf")) -> str:
    """There may be no interval, or one without an upper end."""
    numbers = (mean, *(ends or ()))
    texts = ["?" if x is None else format_number(max(x, least), decimals) for x in numbers]
    return "{} ({} to {})".format(*texts) if ends else texts[0]
