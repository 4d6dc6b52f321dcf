"""The pictures of benchmarks and comparisons."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from costa_jax.files import write_bytes
from costa_jax.report.canvas import UNSAFE, png
from costa_jax.report.comparison import by_evaluation, describe_comparison
from costa_jax.report.tables import describe_benchmark, format_rate

_AXIS_LABELS = {
    "return": "return (ticks are seeds)",
    "worst_cost": "worst task's cost (dashes are the limit)",
    "adaptation_cost": "cost to adapt",
    "moved": "encoder test: share that moves",
}


def plot_benchmark(figures: dict[str, Any], path: Path) -> None:
    """A panel of rates per unit, and one of FLOP/s. Whiskers span the slowest and fastest call."""
    panels: dict[str, dict[str, list[float]]] = {}
    for row in figures["rows"]:
        rates = [row["per_second"], row["slowest"], row["fastest"]]
        if row["unit"] != "products":
            panels.setdefault(f"{row['unit']} per second", {})[row["work"]] = rates
        if row["flops_per_second"]:
            gigaflops = [row["flops_per_second"] / 1e9 * rate / rates[0] for rate in rates]
            panels.setdefault("GFLOP/s", {})[row["work"]] = gigaflops

    heights = [len(bars) + 0.5 for bars in panels.values()]
    figure = Figure((8, 0.5 + 0.28 * sum(heights) + 0.55 * len(panels)), layout="constrained")
    figure.suptitle(describe_benchmark(figures), fontsize="medium")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (unit, bars) in zip(grid[:, 0], panels.items(), strict=True):
        _draw_bars(axes, unit, bars)
    write_bytes(path, png(figure))


def _draw_bars(axes: Axes, unit: str, bars: dict[str, list[float]]) -> None:
    whiskers = [(median - low, high - median) for median, low, high in bars.values()]
    medians = [median for median, *_ in bars.values()]
    drawn = axes.barh(list(bars), medians, xerr=list(zip(*whiskers, strict=True)), ecolor="0.3")
    axes.bar_label(drawn, [format_rate(median) for median in medians], padding=4)
    axes.set(xlabel=unit, xmargin=0.15)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)


def plot_comparison(comparison: dict[str, Any], path: Path) -> None:
    """A row of panels per evaluation, with each method's mean, its interval and its seeds."""
    groups = by_evaluation(comparison)
    methods = [row["method"] for row in next(iter(groups.values()))]
    figure = Figure((10, 0.4 + len(groups) * (0.95 + 0.24 * len(methods))), layout="constrained")
    figure.suptitle(describe_comparison(comparison), fontsize="medium")
    bands = figure.subfigures(len(groups), squeeze=False)[:, 0]
    for band, (title, rows) in zip(bands, groups.items(), strict=True):
        band.suptitle(title, fontsize="medium", fontweight="bold")
        names = [name for name in _AXIS_LABELS if name in rows[0]]
        panels = band.subplots(1, len(names), sharey=True)
        for axes, name in zip(panels, names, strict=True):
            _draw_estimates(axes, [row[name] for row in rows])
            axes.set_xlabel(_AXIS_LABELS[name])
        panels[0].set_yticks(range(len(methods)), methods)
        panels[0].set_ylim(len(methods) - 0.5, -0.5)
        panels[1].axvline(comparison["cost_limit"], color=UNSAFE, linestyle="--", linewidth=1)
        for axes in panels[1:]:  # An interval may reach below 0, where no cost or share does.
            axes.set_xlim(left=-0.03 * axes.get_xlim()[1])
    write_bytes(path, png(figure))


def _draw_estimates(axes: Axes, estimates: list[dict[str, Any]]) -> None:
    for place, estimate in enumerate(estimates):
        seeds = estimate["by_seed"]
        axes.plot(estimate["interval"] or [], [place] * len(estimate["interval"] or []), "C0")
        axes.plot(estimate["mean"], place, "oC0")
        axes.plot(seeds, [place] * len(seeds), "|k", markersize=9)
    axes.grid(axis="y", color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
