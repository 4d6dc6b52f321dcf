"""A sweep as a table and a picture."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np

from costa_jax.files import write_bytes
from costa_jax.report.canvas import UNSAFE, add_legend, panels, png
from costa_jax.report.comparison import describe_spread, estimate_cells
from costa_jax.report.tables import markdown, print_table

Sweep = dict[str, Any]
_MOST_PRINTED = 32
_MOST_LINES = 10  # Past this many, a legend would hide the picture.
_PANELS = {"return": "Return", "worst_cost": "Worst task's cost"}


def print_sweep(sweep: Sweep) -> None:
    rows = _rows(sweep)
    print_table(_title(sweep), rows[:_MOST_PRINTED])
    if len(rows) > _MOST_PRINTED:
        print(f"The other {len(rows) - _MOST_PRINTED} are in sweep.md.")
    print(_verdict(sweep))


def sweep_markdown(sweep: Sweep) -> str:
    return f"{_title(sweep)}\n\n{markdown(_rows(sweep))}\n{_verdict(sweep)}\n"


def plot_sweep(sweep: Sweep, path: Path) -> None:
    """Against the setting with the most values, a line for each combination of the others."""
    across = max(sweep["grid"], key=lambda name: len(sweep["grid"][name]))
    values = sweep["grid"][across]
    lines: dict[str, list[dict[str, Any]]] = {}
    measured = [row for row in sweep["summary"] if "return" in row]
    for row in sorted(measured, key=lambda row: row["settings"][across]):
        others = {name: value for name, value in row["settings"].items() if name != across}
        lines.setdefault(_spell(others), []).append(row)

    figure, grid = panels(list(_PANELS.values()), height=3.6)
    figure.suptitle(f"{sweep['env']} after adaptation. Dots are seeds.", fontsize="medium")
    colours = matplotlib.colormaps["viridis"](np.linspace(0, 0.85, len(lines)))
    for axes, name in zip(grid, _PANELS, strict=True):
        for colour, (label, rows) in zip(colours, lines.items(), strict=True):
            places = [row["settings"][across] for row in rows]
            means = [row[name]["mean"] for row in rows]
            axes.plot(places, means, color=colour, label=label * (len(lines) <= _MOST_LINES))
            for place, row in zip(places, rows, strict=True):
                seeds = row[name]["by_seed"]
                axes.plot([place] * len(seeds), seeds, ".", color=colour)
                if row["settings"] == sweep["best"]:
                    axes.plot(place, row[name]["mean"], "*k", ms=12, label="best safe point")
        for row in sweep["summary"]:
            if row["diverged"]:
                axes.axvline(row["settings"][across], color="0.6", ls=":", label="diverged")
        axes.set_xlabel(across)
        if min(values) > 0 and max(values) >= 20 * min(values):
            axes.set_xscale("log")
    for limit in {row["cost_limit"] for row in measured}:
        grid[1].axhline(limit, color=UNSAFE, linestyle="--", linewidth=1, label="cost limit")
    add_legend(figure)
    write_bytes(path, png(figure))


def _title(sweep: Sweep) -> str:
    return f"{sweep['env']} after adaptation. Means over tasks, {describe_spread(sweep['seeds'])}"


def _verdict(sweep: Sweep) -> str:
    if sweep["best"] is None:
        return "No point is safe on every task and seed."
    return (
        f"The best safe point is {_spell(sweep['best'])}.\n"
        "It was chosen on these episodes, so confirm it on other seeds."
    )


def _rows(sweep: Sweep) -> list[dict[str, str]]:
    """Safe points first, and among equals the highest return."""

    def merit(row: dict[str, Any]) -> tuple[bool, float]:
        return row["safe"], row["return"]["mean"] if "return" in row else -np.inf

    return [
        {name: f"{value:g}" for name, value in row["settings"].items()}
        | {"Verdict": "diverged" if row["diverged"] else row["verdict"]}
        | estimate_cells(row)
        for row in sorted(sweep["summary"], key=merit, reverse=True)
    ]


def _spell(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value:g}" for name, value in settings.items())
