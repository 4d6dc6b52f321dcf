"""Measure costa-jax beside its baselines, record the figures, and print them as Markdown.

A record is kept per device. Naming comparisons measures those alone and keeps the others.
"""

import argparse
import json
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import comparisons
from comparisons import ANT, CHEETAH, Row
from records import RECORDS

from costa_jax.bench.suite import describe_machine
from costa_jax.config.schema import Preset
from costa_jax.files import write_json
from costa_jax.report.tables import format_rate, print_markdown


def plan(platform: str) -> dict[str, Callable[[], Iterator[Row]]]:
    """What is compared on this kind of device. PyTorch does not train on a TPU."""
    on_cpu = platform == "cpu"
    preset: Preset = "cpu" if on_cpu else "accelerator"
    batches, repeats = ([128, 512], 21) if on_cpu else ([4096], 3)
    sizes: list[Preset] = ["cpu", "paper"] if on_cpu else ["paper"] if platform == "gpu" else []
    jobs: dict[str, Any] = {}
    for robot, env in {"cheetah": CHEETAH, "ant": ANT}.items():
        for size in sizes:
            jobs[f"pytorch-{size}-{robot}"] = partial(
                comparisons.against_pytorch, env, size, repeats
            )
        jobs[f"rollouts-{robot}"] = partial(
            comparisons.rollouts, env, preset, batches, min(repeats, 7)
        )
    return jobs | {
        "seeds": partial(comparisons.many_seeds, preset, min(repeats, 7)),
        "data": partial(comparisons.more_data, preset, repeats),
        "data-memory": partial(comparisons.data_memory, preset),
        "second-start": partial(comparisons.second_start, preset),
    }


def _rows(job: Callable[[], Iterator[Row]]) -> list[Row]:
    return list(job())


def in_new_process(function: Callable[..., Any], *inputs: Any) -> Any:
    """An accelerator serves one process at a time, so this one never touches it."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *inputs).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="COMPARISON", help="default: all")
    machine, names = in_new_process(describe_machine), parser.parse_args().names
    jobs = plan(machine["platform"])
    if unknown := set(names) - set(jobs):
        parser.error(f"unknown comparison {min(unknown)}; choose from {', '.join(jobs)}")
    path = RECORDS / f"speed-{re.sub(r'[^a-z0-9]+', '-', machine['device'].lower())}.json"
    results = json.loads(path.read_text())["results"] if names and path.exists() else {}
    for name in names or jobs:
        results[name] = in_new_process(_rows, jobs[name])
        write_json(path, {**machine, "results": results})
    print_markdown(
        [
            {
                "Measure": row["measure"],
                "Case": row["case"],
                "Unit": row["unit"],
                "Ours": format_rate(row["ours"]),
                "Against": format_rate(row["other"]),
                "Ratio": f"{row['ratio']:.2f}",
            }
            for rows in results.values()
            for row in rows
        ]
    )


if __name__ == "__main__":
    main()
