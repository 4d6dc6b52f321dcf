"""Extraction's time and memory, and how far skills carry our Ant."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from commands import timed_command
from records import WORK, print_ranges, recorded, run_parts

import costa_jax
from costa_jax.datasets.exchange import read_dataset
from costa_jax.datasets.storage import Log, dataset_path, write_log
from costa_jax.datasets.transition import Transition
from costa_jax.report.tables import format_number, print_markdown

HERE = WORK / "skills"
ENV = "ant-walk-safe"
SEEDS = (0, 1, 2)
BASELINES = ("single", "repeated", "random", "continuous")
# The idle filter is the published setting for an Ant.
EXTRACTIONS: dict[str, dict[str, Any]] = {
    "filtered": {"filter_idle": True},
    "filtered-safe": {"filter_idle": True, "safe_only": True},
    "unfiltered": {},
}


def first_steps(count: int) -> Path:
    """A dataset of so many of an Ant's steps."""
    source = dataset_path(HERE / "data", ENV, 0)
    path = HERE / f"{count}.npz"
    if not source.exists():
        timed_command(
            "collect", ENV, "--goal", 0, "--collect.kept-episodes", 4500, "--data", HERE / "data"
        )
    if not path.exists():
        steps, provenance = read_dataset(source)
        write_log(path, Log(Transition(*(column[:count] for column in steps)), provenance))
    return path


def measure_extraction() -> dict[str, Any]:
    """Ten million actions are the one million, given ten times."""
    with ProcessPoolExecutor(1) as elsewhere:  # A command's peak starts from its parent's.
        tenth, million = elsewhere.map(first_steps, (10**5, 10**6))
    timings = {}
    out = HERE / "timed.json"
    for count, files in {10**5: [tenth], 10**6: [million], 10**7: [million] * 10}.items():
        out.unlink(missing_ok=True)
        timings[f"{count:,}"] = timed_command(
            "skills", "extract", *files, "--filter-idle", "--out", out
        )
    return timings


def extraction() -> None:
    print_markdown(
        {
            "Actions": count,
            "Seconds": format_number(x["seconds"], 1),
            "Peak GiB": format_number(x["peak_gib"], 2),
        }
        for count, x in recorded("skills-extraction", measure_extraction).items()
    )


def measure_ant(seed: int) -> dict[str, dict[str, Any]]:
    figures = {}
    rows = [("subword", x) for x in EXTRACTIONS] + [(x, "filtered") for x in BASELINES]
    for actions, source in rows:
        name = f"{actions}-{source}"
        path = HERE / f"ant-{source}-seed{seed}.json"
        if not path.exists():
            costa_jax.extract_skills(first_steps(10**6), path, seed=seed, **EXTRACTIONS[source])
        picture = HERE / f"ant-{name}.png"
        shown = costa_jax.show_skills(path, picture, env=ENV, actions=actions, seed=seed)
        figures[name] = {x: shown[x] for x in ("distance", "cells_visited", "cost", "length")}
    return figures


def ant() -> None:
    records = [recorded(f"skills-ant-seed{seed}", measure_ant, seed) for seed in SEEDS]
    print_ranges({name: [record[name] for record in records] for name in records[0]})


if __name__ == "__main__":
    run_parts(__doc__, extraction, ant)
