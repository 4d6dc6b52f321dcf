"""COG and its baselines grasp from a drawer that only the unlabelled logs open."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from costa_jax.companions.demo import draw_curves
from costa_jax.companions.prior_data.demo import METHODS, compare
from costa_jax.companions.worlds import DRAWER, gymnasium_id
from costa_jax.report.canvas import add_legend, panels

_STARTS = {"easy": {"env_options": '{"shut": false}'}, "new": {}}
_TASK_EPISODES = 400


def measure(folder: Path, seed: int, smoke: bool) -> Iterator[dict[str, Any]]:
    gymnasium_id(DRAWER)  # It names the extra, if that is missing.
    from costa_jax.companions.prior_data.drawer_logs import write_data

    if not (folder / "prior.npz").exists():
        write_data(folder, seed, 1 if smoke else _TASK_EPISODES)
    settings = {"env": DRAWER} | ({"horizon": 4} if smoke else {})
    yield from compare(folder, seed, smoke, _STARTS, **settings)


def draw(seeds: list[Path], rows: list[dict[str, Any]]) -> Figure:
    figure, (curves, bars) = panels(["Success while training, drawer shut", "Success"], height=3.2)
    draw_curves(curves, seeds, list(METHODS), "success")
    curves.set_xlabel("epochs")
    methods = list(dict.fromkeys(row["method"] for row in rows))
    for offset, start, label, colour in ((-0.2, "easy", "open", "0.7"), (0.2, "new", "shut", "k")):
        means = [
            np.mean([row[f"success_{start}_start"] for row in rows if row["method"] == method])
            for method in methods
        ]
        places = np.arange(len(methods)) + offset
        bars.barh(places, means, 0.4, color=colour, label=f"drawer {label}")
    bars.set_yticks(range(len(methods)), methods)
    bars.set(xlim=(0, 1), ylim=(len(methods) - 0.5, -0.5))
    add_legend(figure)
    return figure
