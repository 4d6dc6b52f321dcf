"""Several methods on the same data and seeds."""

import re
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path

from costa_jax.collect.datasets import collect_datasets
from costa_jax.config.plugins import RULES
from costa_jax.config.schema import Config
from costa_jax.config.settings import as_settings, override
from costa_jax.datasets.limit import Limit
from costa_jax.errors import InputError
from costa_jax.evaluate.encoder_probe import CannotRelabelError, probe_encoder
from costa_jax.evaluate.figures import Results, estimate, over_seeds
from costa_jax.evaluate.trials import adapt_online, evaluate_run
from costa_jax.files import MARK, PathLike, check_ours_beside, local_path, write_bytes, write_json
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify
from costa_jax.report.comparison import EVALUATIONS, comparison_markdown
from costa_jax.report.plots import plot_comparison
from costa_jax.runs.documents import Compared
from costa_jax.runs.offline import plan_runs, train_runs
from costa_jax.runs.restored import Run
from costa_jax.runs.run_folder import RunFolder, training_settings
from costa_jax.simulators.registry import get_definition, tasks_of
from costa_jax.simulators.tasks import Draw

_SHARED_SETTINGS: tuple[str, ...] = ("env", "seed", "tasks", "held_out_tasks", "task_seed")
_SHARED_SETTINGS += ("adapt.cost_limit", "adapt.cost_limits")


@jax_defaults()
def compare_methods(
    configs: Mapping[str, Config],
    seeds: int = 3,
    data: PathLike = "data",
    out: PathLike | None = None,
) -> Results:
    """Train and evaluate several configs on the same datasets and seeds. It resumes.

    Args:
        configs: A config for each method's name. They must share their environment, tasks, seed and
            cost limit.
        seeds: How many seeds to train, counting up from the configs' own.
        data: The folder of the datasets. Missing ones are collected.
        out: The folder for the runs and `comparison.json`, `.md` and `.png`.

    Returns:
        The contents of `comparison.json`: a `summary` over seeds, and each seed's `rows`.
    """
    first = _check_comparable(configs)
    limit = Limit.of(get_definition(first.env).cost_limit).changed(first.adapt)
    name = f"compare-{first.env}{Draw.of(first).label}-{first.preset}-{first.learner}"
    folder = local_path(out or Path("checkpoints", name))
    if RunFolder(folder).exists():
        raise InputError(f"{folder} is a single run; choose another --out")
    others = {"comparison.md": "| Method", "comparison.png": MARK}
    check_ours_beside(folder / "comparison.json", '"encoder_test"', others)
    # Planning writes nothing, so any conflict with what is there is refused before work starts.
    groups = _group_by_training(configs)
    jobs = [plan_runs(configs[names[0]], data, folder / names[0], seeds) for names in groups]
    if not all(path.exists() for path in jobs[0][1]):
        collect_datasets(first, data)

    rows: dict[str, list[Results]] = {name: [] for name in configs}
    for names, job in zip(groups, jobs, strict=True):
        notify(f"Comparing {', '.join(names)}.")
        for run in train_runs(*job):
            for name in names:
                rows[name].append(_measure(name, configs[name], run, data))
    comparison = {
        "env": first.env,
        **limit.document(),
        "seeds": seeds,
        "summary": [summary for each in rows.values() for summary in summarize(each)],
        "rows": [row for each in rows.values() for row in each],
    }
    write_json(folder / "comparison.json", comparison)
    write_bytes(folder / "comparison.md", comparison_markdown(comparison).encode())
    plot_comparison(comparison, folder / "comparison.png")
    notify(f"Wrote comparison.json, comparison.md and comparison.png in {folder}.")
    return comparison


def summarize(rows: list[Results]) -> Iterator[Results]:
    """One method's figures for each evaluation. Each seed is one sample."""
    for evaluation in (name for name in EVALUATIONS if rows[0][name]):
        figures = over_seeds([row[evaluation] for row in rows])
        if evaluation == "offline" and rows[0]["encoder_test"]:
            figures["moved"] = estimate([row["encoder_test"]["moved"] for row in rows])
        yield {"method": rows[0]["method"], "evaluation": evaluation, **figures}


def _check_comparable(configs: Mapping[str, Config]) -> Config:
    if not configs:
        raise InputError("there is nothing to compare; give at least one method")
    for name in configs:
        if not re.fullmatch(r"\w[\w.+ -]*", name):
            raise InputError(f"{name!r} cannot name a method; use letters, digits and _ . + -")
        RULES.check(configs[name].adapt.rule)
    for setting in _SHARED_SETTINGS:
        values = {name: as_settings(config)[setting] for name, config in configs.items()}
        if len(set(values.values())) > 1:
            raise InputError(f"the methods must have the same {setting}, not {values}")
    return next(iter(configs.values()))


def _group_by_training(configs: Mapping[str, Config]) -> list[list[str]]:
    """Group methods that differ only in how they adapt, like FOCAL and IDAQ, to share runs."""
    groups: dict[Hashable, list[str]] = {}
    for name, config in configs.items():
        trained_as = "focal" if config.method == "idaq" else config.method
        settings = training_settings(override(config, {"method": trained_as}))
        groups.setdefault(tuple(settings.items()), []).append(name)
    return list(groups.values())


def _measure(name: str, config: Config, run: Run, data: PathLike) -> Results:
    """One seed's row."""
    run = run.with_config(override(config, {"seed": run.config.seed}))
    tasks = tasks_of(config, run.drawn_tasks)
    backend = config.backend

    def probe() -> Results | None:
        try:
            return probe_encoder(run, data)
        except CannotRelabelError:
            return None

    def measure() -> Results:
        return {
            "method": name,
            "seed": run.config.seed,
            "offline": evaluate_run(run, backend=backend),
            "adapted": adapt_online(run, backend=backend),
            "held_out": adapt_online(run, ood=True, backend=backend) if tasks.held_out else None,
            "encoder_test": probe(),
        }

    return RunFolder(run.path).remember(f"compared-{name}", config, measure, Compared)
