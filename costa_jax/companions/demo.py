"""Each companion's small experiment, seed by seed."""

import importlib
import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from costa_jax.companions.suites import COMPANIONS, SUITES
from costa_jax.companions.worlds.maze import Maze
from costa_jax.config.schema import Preset
from costa_jax.config.settings import SETTINGS, check_seeds
from costa_jax.errors import InputError
from costa_jax.files import PathLike, local_path, write_bytes, write_json
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.report.canvas import png
from costa_jax.runs.folder import Folder
from costa_jax.signals import map_in_threads

# One run of these keeps one core busy. The other demos' seeds share a simulator, and take turns.
_SIDE_BY_SIDE = ("continual", "multi-agent", "traffic-junction")
_SEEDS_AT_ONCE = 4


def run_demo(
    companion: str,
    out: PathLike | None = None,
    *,
    seed: int = 0,
    seeds: int | None = None,
    preset: Preset = "cpu",
    suite: str | None = None,
) -> dict[str, Any]:
    """Run a companion's small experiment. It resumes.

    Args:
        companion: "prior-data", "skills", "continual" or "multi-agent".
        out: The folder for the runs, `results.json` and `demo.png`.
        seed: The first seed.
        seeds: How many seeds to run. By default three, or one with the smoke preset.
        preset: "smoke" runs a tiny version.
        suite: The name of a published benchmark to run in its place.

    Returns:
        The contents of `results.json`, with `rows` for each method and seed.
    """
    if companion not in COMPANIONS:
        raise InputError(f"unknown companion {companion!r}; choose {', '.join(COMPANIONS)}")
    suites = SUITES[companion]
    if suite is not None and suite not in suites:
        raise InputError(f"{companion} has no suite {suite!r}; it has {', '.join(suites)}")
    seeds = (1 if preset == "smoke" else 3) if seeds is None else check_seeds(seeds)
    SETTINGS["preset"].check(preset)
    chosen = [SETTINGS["seed"].check(each) for each in range(seed, seed + seeds)]
    folder = Folder(
        local_path(out or Path("checkpoints", f"{companion}-{suite or 'demo'}-{preset}"))
    )
    identity = {"demo": companion, "preset": preset} | ({"suite": suite} if suite else {})
    _mark(folder, identity)

    module = suites[suite] if suite else "demo"
    demo = importlib.import_module(f"{__package__}.{companion.replace('-', '_')}.{module}")

    @jax_defaults()
    def measure(seed: int) -> list[dict[str, Any]]:
        rows = []
        for row in demo.measure(folder.path / f"seed{seed}", seed, preset == "smoke"):
            notify(f"Measured {row['method']}, seed {seed}.")
            rows.append({"method": row["method"], "seed": seed, **row})
        return rows

    with folder.claim():
        if (suite or companion) in _SIDE_BY_SIDE and seeds > 1:
            by_seed = map_in_threads(measure, chosen, _SEEDS_AT_ONCE)
        else:
            by_seed = list(map(measure, chosen))
        results = {**identity, "rows": list(chain(*by_seed))}
        write_json(folder.results, results)
        runs = [folder.path / f"seed{each}" for each in chosen]
        write_bytes(folder.path / "demo.png", png(demo.draw(runs, results["rows"])))
    notify(f"Wrote results.json and demo.png in {folder.path}.")
    return results


def draw_curves(axes: Axes, seeds: list[Path], methods: Sequence[str], name: str) -> None:
    """One of the metrics, with a line for each run and a colour for each method."""
    for index, method in enumerate(methods):
        for seed in seeds:
            rows = Folder(seed / method).read_metrics(name)
            steps, values = ([row[key] for row in rows] for key in ("step", name))
            axes.plot(steps, values, color=f"C{index}", lw=1, label=method)
    axes.set_xlabel("environment steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def draw_maze(axes: Axes, maze: Maze) -> None:
    rows, columns = maze.walls.shape
    extent = (-columns / 2, columns / 2, -rows / 2, rows / 2)
    axes.imshow(maze.walls, cmap="Greys", vmax=5, extent=extent)
    axes.plot(*maze.centre(maze.goal), "*", color="tab:orange", ms=12, label="goal")
    axes.set(xlim=(0.8 - columns / 2, columns / 2 - 0.8), ylim=(0.8 - rows / 2, rows / 2 - 0.8))
    axes.set_axis_off()


def draw_paths(axes: Axes, paths: np.ndarray, colour: str, label: str | None = None) -> None:
    """Of positions [path, time, x and y first]."""
    axes.plot(paths[..., 0].T, paths[..., 1].T, color=colour, lw=0.6, alpha=0.5)
    axes.plot([], [], color=colour, label=label)


def _mark(folder: Folder, identity: dict[str, str]) -> None:
    """Take a folder that is empty or this demo's own."""
    path = folder.path / ".demo"
    content = json.dumps(identity).encode()
    if not path.is_file():
        folder.check_vacant()
        write_bytes(path, content)
    elif path.read_bytes() != content:
        raise InputError(f"{folder.path} holds another demo or preset; choose another --out")
