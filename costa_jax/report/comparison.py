"""A comparison of methods as tables."""

from typing import Any

from costa_jax.report.tables import format_number, markdown, print_table

EVALUATIONS = {
    "offline": "Training tasks, with their offline contexts",
    "adapted": "Training tasks, after adaptation",
    "held_out": "Held-out tasks, after adaptation",
}
# Each figure's heading, its scale and its decimals.
_COLUMNS = {
    "return": ("Return", 1, 0),
    "cost": ("Cost", 1, 1),
    "worst_cost": ("Worst task's cost", 1, 1),
    "safe_fraction": ("Safe episodes, %", 100, 1),
    "adaptation_cost": ("Cost to adapt", 1, 1),
    "moved": ("Encoder test, %", 100, 1),
}


def print_comparison(comparison: dict[str, Any]) -> None:
    print(describe_comparison(comparison))
    for title, rows in _tables(comparison).items():
        print_table(f"\n{title}", rows)


def comparison_markdown(comparison: dict[str, Any]) -> str:
    tables = [f"{title}:\n\n{markdown(rows)}" for title, rows in _tables(comparison).items()]
    return "\n".join([f"{describe_comparison(comparison)}\n", *tables])


def describe_comparison(comparison: dict[str, Any]) -> str:
    heading = "{env}, cost limit {cost_limit:g}.".format(**comparison)
    return f"{heading} Means over tasks, {describe_spread(comparison['seeds'])}"


def describe_spread(seeds: int) -> str:
    if seeds == 1:
        return "of one seed, which gives no interval."
    return f"over {seeds} seeds, with 95% intervals."


def by_evaluation(comparison: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """The summary's rows under their titles."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for row in comparison["summary"]:
        groups.setdefault(EVALUATIONS[row["evaluation"]], []).append(row)
    return groups


def _tables(comparison: dict[str, Any]) -> dict[str, list[dict[str, str]]]:
    return {title: list(map(_cells, rows)) for title, rows in by_evaluation(comparison).items()}


def _cells(row: dict[str, Any]) -> dict[str, str]:
    return {"Method": row["method"], "Verdict": row["verdict"], **estimate_cells(row)}


def estimate_cells(row: dict[str, Any]) -> dict[str, str]:
    cells = {}
    for name, (heading, scale, decimals) in _COLUMNS.items():
        if figure := row.get(name):
            numbers = [figure["mean"]]
            if figure["interval"]:
                numbers.append(figure["interval"][1] - figure["mean"])
            cells[heading] = " ± ".join(format_number(scale * x, decimals) for x in numbers)
    return cells
