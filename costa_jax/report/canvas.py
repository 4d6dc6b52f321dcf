"""What all pictures share. They are drawn without a display."""

import io
import math

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from costa_jax.files import MARK

UNSAFE = "tab:red"


def panels(titles: list[str], columns: int = 3, height: float = 2.6) -> tuple[Figure, list[Axes]]:
    """A panel for each title. Titles may be users' text, so they are never read as formulas."""
    columns = min(columns, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure((10, 0.4 + rows * height), layout="constrained")
    for index, title in enumerate(titles):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(title, fontsize="medium", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, figure.axes


def add_legend(figure: Figure) -> None:
    """One entry per label, whichever panels have it."""
    entries: dict[str, Artist] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    if entries:
        columns = max(110 // (8 + max(map(len, entries))), 1)
        legend = figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False
        )
        for text in legend.get_texts():
            text.set_parse_math(False)


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, metadata={"Software": MARK})
    return buffer.getvalue()
