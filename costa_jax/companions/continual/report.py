"""Methods side by side, over their runs."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from costa_jax.companions.continual.config import ContinualConfig
from costa_jax.companions.continual.history import History, forward_transfer, known
from costa_jax.companions.continual.intervals import welch_interval
from costa_jax.datasets.exchange import Paths
from costa_jax.errors import InputError
from costa_jax.files import MARK, PathLike, check_ours_beside, local_path, write_bytes, write_json
from costa_jax.report.canvas import add_legend, panels, png
from costa_jax.runs.companion import Stored, read_run
from costa_jax.runs.folder import Folder

Groups = dict[str, list[History]]


def report_continual(
    runs: Paths, out: PathLike | None = None, *, reference_returns: Sequence[float] = ()
) -> dict[str, Any]:
    """Compare continual runs by method, with 90% intervals over each method's runs.

    Args:
        runs: Runs, or folders with runs under them. Runs of one task are forward transfer's
            baselines.
        out: A folder for `continual.json` and `continual.png`. By default nothing is written.
        reference_returns: The return that scores 1 in each task. By default, the runs' own setting.

    Returns:
        The `tasks`, and each method's measures under `methods`.
    """
    groups, alone = read_groups(runs, reference_returns)
    tasks = next(iter(groups.values()))[0].tasks
    methods = [{"method": name, **_measure(group, alone)} for name, group in groups.items()]
    results = {"tasks": tasks, "methods": methods}
    if out is not None:
        folder = local_path(out)
        check_ours_beside(folder / "continual.json", '"forgetting"', {"continual.png": MARK})
        write_json(folder / "continual.json", results)
        write_bytes(folder / "continual.png", png(draw_groups(groups, alone)))
    return results


def read_groups(paths: Paths, references: Sequence[float] = ()) -> tuple[Groups, Groups]:
    """Runs of the sequence by method, and runs of single tasks by task."""
    runs = _find_runs([paths] if isinstance(paths, str | os.PathLike) else paths)
    first = max(runs, key=lambda run: len(run.facts["tasks"]))
    tasks = first.facts["tasks"]
    if len(references) not in (0, len(tasks)):
        raise InputError(f"there are {len(tasks)} tasks, but {len(references)} reference returns")
    by_task = dict(zip(tasks, references or first.config.reference_returns, strict=False))
    groups: Groups = {}
    alone: Groups = {}
    variants: dict[str, list[dict[str, Any]]] = {}
    for run in runs:
        own = run.facts["tasks"]
        method = run.config.label
        if own != tasks and not (len(own) == 1 and own[0] in tasks):
            raise InputError(f"{run.folder.path} has other tasks than {first.folder.path}")
        for name in ("steps_per_task", "log_every"):
            if getattr(run.config, name) != getattr(first.config, name):
                raise InputError(f"{run.folder.path} has another {name} than {first.folder.path}")
        history = History.read(run, [by_task[task] for task in own if task in by_task])
        if own != tasks:
            alone.setdefault(own[0], []).append(history)
            continue
        settings = run.config.deciding() | {"seed": 0, "tasks": ()}
        seen = variants.setdefault(method, [])
        seen += [settings] * (settings not in seen)
        number = seen.index(settings)
        groups.setdefault(f"{method}, variant {number + 1}" if number else method, []).append(
            history
        )
    return groups, alone


def _find_runs(paths: Sequence[PathLike]) -> list[Stored[ContinualConfig]]:
    found: dict[Path, Stored[ContinualConfig]] = {}
    for path in (Folder.at(path).path for path in paths):
        below = (
            [] if Folder(path).exists() else sorted(x.parent for x in path.glob("**/config.json"))
        )
        found |= {each.resolve(): read_run(ContinualConfig, each) for each in below or [path]}
    if not found:
        raise InputError("give at least one run")
    return list(found.values())


def _measure(group: list[History], alone: Groups) -> dict[str, Any]:
    measures = [history.measures() for history in group]
    figures: dict[str, tuple[Callable[..., float], list[np.ndarray]]] = {
        name: (float, [np.array([each[name] for each in measures])]) for name in measures[0]
    }
    # A task may come twice in a sequence, and its lone runs are still one sample.
    tasks = group[0].tasks
    distinct = list(dict.fromkeys(tasks))
    baselines = [[run.areas()[0] for run in alone.get(x, [])] or [np.nan] for x in distinct]

    def transfer(areas: np.ndarray, *lone: float) -> float:
        return float(forward_transfer(areas, np.array([lone[distinct.index(x)] for x in tasks])))

    areas = [history.areas() for history in group]
    figures["forward_transfer"] = transfer, [np.array(x) for x in (areas, *baselines)]
    row: dict[str, Any] = {"runs": len(group)}
    intervals = {}
    for name, (figure, samples) in figures.items():
        row[name] = known(figure(*(sample.mean(axis=0) for sample in samples)))
        if interval := welch_interval(figure, samples):
            intervals[name] = interval
    return row | {"intervals": intervals}


def draw_groups(groups: Groups, alone: Groups) -> Figure:
    """Each task's curves: the mean over runs, and their range. Its own training is shaded."""
    first = next(iter(groups.values()))[0]
    kinds = ["performance" if np.isfinite(first.performance).all() else "returns"]
    kinds += ["cost"] * bool(np.isfinite(first.cost).any())
    cells = [(kind, index) for kind in kinds for index in range(len(first.tasks))]
    titles = [f"{first.tasks[index]}: {kind}" for kind, index in cells]
    figure, all_axes = panels(titles, columns=min(len(first.tasks), 4))
    span = first.steps[-1] / len(first.tasks)
    for axes, (kind, index) in zip(all_axes, cells, strict=True):
        axes.axvspan(index * span, (index + 1) * span, color="0.93")
        for colour, (method, group) in enumerate(groups.items()):
            curves = np.array([getattr(history, kind)[:, index] for history in group])
            axes.plot(first.steps, curves.mean(axis=0), color=f"C{colour}", lw=1.2, label=method)
            axes.fill_between(
                first.steps, curves.min(0), curves.max(0), color=f"C{colour}", alpha=0.15, lw=0
            )
        if runs := alone.get(first.tasks[index]):
            curve = np.mean([getattr(history, kind)[:, 0] for history in runs], axis=0)
            axes.plot(index * span + runs[0].steps, curve, "k:", lw=1, label="the task alone")
        axes.set_xlabel("environment steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    add_legend(figure)
    return figure
