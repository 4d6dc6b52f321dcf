"""The datasets and runs that several benchmarks share. Each is made only if it is not there."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drivers import DRIVERS, example, make_logs
from records import FRESH, FRESH_SEED, WORK, recorded

import costa_jax
from costa_jax.config.loading import ENVIRONMENT_NAMES
from costa_jax.runs.restored import Run
from costa_jax.simulators.registry import SIMULATORS, tasks_of

PUBLISHED = [name for name in ENVIRONMENT_NAMES if name != "cheetah-mixed-safe"]
TRIALS = 50
EXAMPLES_TRIALS = 20
HELD_OUT_TRIALS = 10
Record = dict[str, Any]


def prepare(name: str, data: Path, seed: int) -> str:
    """Register an example, make the datasets, and return the environment's name."""
    env = name if name in PUBLISHED else costa_jax.register_environment(example(name))
    if name in DRIVERS:
        make_logs(name, data, seed)
    else:
        costa_jax.collect_datasets(costa_jax.make_config(env, "cpu", {"seed": seed}), data)
    return env


def run_folder(env: str, seed: int, variant: str = "") -> Path:
    return WORK / "main-job" / f"{env}-seed{seed}-{variant}".rstrip("-")


def train_on_fresh_data(name: str, variant: str, settings: Mapping[str, Any], seed: int = 0) -> Run:
    """Without settings, this is the main job's run."""
    env = prepare(name, FRESH, FRESH_SEED)
    config = costa_jax.make_config(env, "cpu", {"seed": seed, **settings})
    return costa_jax.train_offline(
        config, FRESH, run_folder(env, seed, variant if settings else "")
    )


def close_simulator(name: str) -> None:
    if name in SIMULATORS:
        SIMULATORS.pop(name).close()


def task_rows(*documents: Record) -> list[Record]:
    """The tasks of results documents, each with its limit and without its attempts."""
    return [
        {"cost_limit": results["cost_limit"]} | {key: row[key] for key in row if key != "attempts"}
        for results in documents
        for row in results["tasks"]
    ]


def by_default(name: str, seed: int = 0) -> list[Record]:
    """What no flag gives, on the training tasks and then on any held-out ones."""
    return recorded(f"default/{name}-seed{seed}", _adapt_by_default, name, seed)


def _adapt_by_default(name: str, seed: int) -> list[Record]:
    run = train_on_fresh_data(name, "", {}, seed)
    trials = TRIALS if name in PUBLISHED else EXAMPLES_TRIALS
    documents = [costa_jax.adapt_online(run, rule="infer", trials=trials)]
    if tasks_of(run.config, run.drawn_tasks).held_out_tasks:
        documents.append(
            costa_jax.adapt_online(run, ood=True, rule="infer", trials=HELD_OUT_TRIALS)
        )
    close_simulator(name)
    return task_rows(*documents)
