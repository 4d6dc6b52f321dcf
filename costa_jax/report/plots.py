"""Pictures, drawn without a display."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from costa_jax.files import atomic_write
from costa_jax.report.tables import describe_benchmark, format_rate


def plot_benchmark(figures: dict[str, Any], path: Path) -> None:
    """A panel of rates per unit, and one of FLOP/s. Whiskers span the slowest and fastest call."""
    panels: dict[str, dict[str, list[float]]] = {}
    for row in figures["rows"]:
        rates = [row["per_second"], row["slowest"], row["fastest"]]
        if row["compile_seconds"] is not None:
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
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=110)


def _draw_bars(axes: Axes, unit: str, bars: dict[str, list[float]]) -> None:
    whiskers = [(median - low, high - median) for median, low, high in bars.values()]
    medians = [median for median, *_ in bars.values()]
    drawn = axes.barh(list(bars), medians, xerr=list(zip(*whiskers, strict=True)), ecolor="0.3")
    axes.bar_label(drawn, [format_rate(median) for median in medians], padding=4)
    axes.set(xlabel=unit, xmargin=0.15)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
