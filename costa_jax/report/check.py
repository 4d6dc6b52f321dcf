"""The check of a run's levels, as tables and a verdict."""

from typing import Any

from costa_jax.adapt.check import describe_verdict
from costa_jax.adapt.levels import Level, highest_cost, looks_safe
from costa_jax.datasets.limit import within
from costa_jax.report.shown import FEW
from costa_jax.report.tables import format_bound, format_number, format_share, print_table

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
    title = f"\nAt boldness {chosen.boldness:g}, with 95% intervals for the means"
    if len(tasks) > FEW:
        title += f"; the {FEW} costliest of {len(tasks)} tasks"
        tasks = sorted(tasks, key=highest_cost, reverse=True)[:FEW]
    print_table(title, [_task_row(check, task) for task in tasks])
    if check["basis"] == "estimate":
        print(_ESTIMATE_NOTE)
    print(describe_verdict(check))


def _level_row(check: dict[str, Any], level: Level) -> dict[str, str]:
    limit = check["cost_limit"]
    chosen = level.boldness == check["boldness"]
    worst = max(level.tasks, key=highest_cost)
    return {
        "boldness": f"{level.boldness:g}{' (chosen)' * chosen}",
        "mean\nreturn": format_number(level.mean_return),
        "worst\ntask": str(worst["task"]),
        "its\ncost": format_number(worst["cost"], 1),
        "at\nmost": format_number(level.worst_cost, 1),
        "limit": f"{limit:g}",
        "verdict": _word(check, level.tasks),
    }


def _task_row(check: dict[str, Any], task: dict[str, Any]) -> dict[str, str]:
    intervals = task["intervals"]
    row = {"task": str(task["task"]), "return": _spread(task["return"], intervals["return"], 0)}
    for name, limit in check.get("cost_limits", {"cost": check["cost_limit"]}).items():
        figures = task.get("costs", task)[name], intervals.get("costs", intervals)[name]
        row[f"{name}\n(limit {limit:g})"] = _spread(*figures, 1, least=0)
    row["verdict"] = _word(check, [task])
    if check["basis"] == "estimate":
        row["steps beyond\nthe logs"] = format_bound(task["beyond_logs"])
    else:
        row["episodes"] = format_number(task["episodes"])
        row["safe\nepisodes"] = format_share(task["safe_fraction"])
    logged = check["datasets"][task["task"]]["safe_mean_return"]
    return row | {"data: safe\nreturn": format_number(logged)}


def _spread(mean: float, ends: list[float], decimals: int, least: float = -float("inf")) -> str:
    return "{} ({} to {})".format(*(format_number(max(x, least), decimals) for x in (mean, *ends)))


def _word(check: dict[str, Any], tasks: list[dict[str, Any]]) -> str:
    limit = check["cost_limit"]
    if any(task.get("physics_failures") for task in tasks):
        return "BLEW UP"
    if all(looks_safe(task, limit) for task in tasks):
        return "looks safe" if check["basis"] == "estimate" else "safe"
    return "in doubt" if all(within(task["cost"], limit) for task in tasks) else "UNSAFE"
