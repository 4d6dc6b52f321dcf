"""A grid of numeric settings and seeds, trained as one stack."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from costa_jax.collect.datasets import collect_datasets
from costa_jax.config.plugins import RULES
from costa_jax.config.requirements import configure
from costa_jax.config.schema import MOST_SEEDS, Config
from costa_jax.config.settings import SETTINGS, SWEPT_SECTIONS, check_settings, flatten, override
from costa_jax.errors import DivergenceError, InputError
from costa_jax.evaluate.figures import Results, over_seeds
from costa_jax.evaluate.trials import adapt_online
from costa_jax.files import MARK, PathLike, check_ours_beside, local_path, write_bytes, write_json
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.report.sweep import plot_sweep, sweep_markdown
from costa_jax.runs.documents import Swept
from costa_jax.runs.folder import Folder
from costa_jax.runs.offline import RunPlan, plan_runs, train_runs
from costa_jax.runs.restored import Run
from costa_jax.runs.run_folder import RunFolder
from costa_jax.simulators.registry import get_definition, tasks_of
from costa_jax.simulators.tasks import Draw
from costa_jax.train.problem import Problem
from costa_jax.train.trainer import Trainer

Point = dict[str, Any]  # One value of each swept setting.
_DIVERGED = "diverged.txt"


@jax_defaults()
def run_sweep(
    config: Config,
    grid: Mapping[str, Any],
    seeds: int = 1,
    data: PathLike = "data",
    out: PathLike | None = None,
) -> Results:
    """Train, adapt and evaluate every combination of a grid's values on each seed. It resumes.

    Args:
        config: The settings that the grid leaves alone.
        grid: Numbers for each setting, as in `{"in_sample.learning_rate": [1e-3, 4e-3]}`.
        seeds: How many seeds to train at each point, counting up from `config.seed`.
        data: The folder of the datasets. Missing ones are collected.
        out: The folder for the runs and `sweep.json`, `.md` and `.png`.

    Returns:
        The contents of `sweep.json`. Its `best` is the safe point of highest return, or None.
    """
    grid = _checked(grid, seeds)
    tasks_of(config)  # Without a simulator it would fail only after training.
    RULES.check(config.adapt.rule)
    _check_all_are_read(config, grid)
    name = f"sweep-{config.env}{Draw.of(config).label}-{config.preset}"
    folder = local_path(out or Path("checkpoints", f"{name}-{config.method}-{config.learner}"))
    if RunFolder(folder).exists():
        raise InputError(f"{folder} is a single run; choose another --out")
    others = {"sweep.md": "| ", "sweep.png": MARK}
    check_ours_beside(folder / "sweep.json", '"diverged"', others)
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    # The best safe point is sought among all, so they share the verdicts' error.
    configs = [configure(config, point | {"adapt.candidates": len(points)}) for point in points]

    # Points that differ only in how they adapt share their runs.
    plans: dict[str, list[RunPlan]] = {}
    for point, each in zip(points, configs, strict=True):
        if (label := _label(point, adapting=False)) not in plans:
            plans[label], files = plan_runs(each, data, folder / label, seeds)
    runs = _train([plan for group in plans.values() for plan in group], files, data)

    rows = [
        [_measure(point, each, plan, runs) for plan in plans[_label(point, adapting=False)]]
        for point, each in zip(points, configs, strict=True)
    ]
    summary = list(map(summarize, rows))
    sweep = {
        "env": config.env,
        "seeds": seeds,
        "grid": grid,
        "best": best_point(summary),
        "summary": summary,
        "rows": [row for each in rows for row in each],
    }
    write_json(folder / "sweep.json", sweep)
    write_bytes(folder / "sweep.md", sweep_markdown(sweep).encode())
    plot_sweep(sweep, folder / "sweep.png")
    notify(f"Wrote sweep.json, sweep.md and sweep.png in {folder}.")
    return sweep


def _checked(grid: Mapping[str, Any], seeds: int) -> dict[str, list[Any]]:
    checked = {}
    for name, values in flatten(grid).items():
        values = values.tolist() if hasattr(values, "tolist") else values
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise InputError(f"a sweep needs a list of values for {name}, not {values!r}")
        checked[name] = list(dict.fromkeys(check_settings({name: x})[name] for x in values))
        if not SETTINGS[name].can_be_swept or None in checked[name]:
            sections = ", ".join(SWEPT_SECTIONS)
            raise InputError(f"a sweep takes single numbers of {sections}, which {name} is not")
    if not checked:
        raise InputError("there is nothing to sweep; give a numeric setting two or more values")
    if (runs := seeds * math.prod(map(len, checked.values()))) > MOST_SEEDS:
        raise InputError(f"a sweep has at most {MOST_SEEDS:,} runs, not {runs:,}")
    return checked


def _check_all_are_read(config: Config, grid: dict[str, list[Any]]) -> None:
    """Refuse a setting that training ignores, whose runs would all be the same."""
    problem = Problem.of(get_definition(config.env), config.tasks)
    for name, values in grid.items():
        if len(values) > 1 and not name.startswith("adapt."):
            first, second = (
                Trainer.of(configure(config, {name: x}), problem, 1) for x in values[:2]
            )
            if first == second:
                raise InputError(f"{config.method} with {config.learner} does not read {name}")


def _label(point: Point, adapting: bool) -> str:
    """A file's name, from the settings of adaptation or from the others."""
    names = sorted(name for name in point if name.startswith("adapt.") == adapting)
    return ",".join(f"{name}={point[name]}" for name in names) or "default"


def _train(plans: list[RunPlan], files: list[Path], data: PathLike) -> dict[Path, Run]:
    """The runs that have not diverged, by their folders."""

    def set_aside(folder: Folder, error: DivergenceError) -> None:
        write_bytes(folder.path / _DIVERGED, f"{error}\n".encode())
        notify(f"Warning: {error}.")

    def is_sound(path: Path) -> bool:
        return not (path / _DIVERGED).exists()

    if not (plans := [plan for plan in plans if is_sound(plan.folder.path)]):
        return {}
    if not all(path.exists() for path in files) and not all(plan.finished for plan in plans):
        collect_datasets(plans[0].config, data)
    return {run.path: run for run in train_runs(plans, files, set_aside) if is_sound(run.path)}


def _measure(point: Point, config: Config, plan: RunPlan, runs: dict[Path, Run]) -> Results:
    row = {"settings": point, "seed": plan.config.seed, "run": str(plan.folder.path)}
    if (run := runs.get(plan.folder.path)) is None:
        return row | {"adapted": None}
    trained = run.with_config(override(config, {"seed": plan.config.seed}))
    kept = plan.folder.remember(
        f"swept-{_label(point, adapting=True)}",
        config,
        lambda: {"adapted": adapt_online(trained, backend=config.backend)},
        Swept,
    )
    return row | {"adapted": kept["adapted"]}


def best_point(summary: list[Results]) -> Point | None:
    safe = [row for row in summary if row["safe"]]
    return max(safe, key=lambda row: row["return"]["mean"])["settings"] if safe else None


def summarize(rows: list[Results]) -> Results:
    """One point's figures. It is safe if every task of every seed is."""
    results = [row["adapted"] for row in rows if row["adapted"]]
    summary = {"settings": rows[0]["settings"], "diverged": len(rows) - len(results), "safe": False}
    if not results:
        return summary
    figures = over_seeds(results)
    safe = not summary["diverged"] and figures["verdict"] == "safe"
    return summary | {"safe": safe, "cost_limit": results[0]["cost_limit"], **figures}
