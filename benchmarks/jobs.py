"""The datasets and runs that several benchmarks share. Each is made only if it is not there."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import operators
import reactor
from drivers import DRIVERS, example, make_logs
from filelock import FileLock
from plants import PLANTS
from records import SEED, WORK, Row

import costa_jax
from costa_jax.config.loading import ENVIRONMENT_NAMES
from costa_jax.runs.restored import Run
from costa_jax.simulators.registry import SIMULATORS

_FIGURES = "task", "return", "cost", "safe_fraction", "verdict", "found_safe", "steers", "dataset"
_ADAPTING = "adaptation_episodes", "adaptation_cost"


def data_of(seed: int) -> Path:
    return WORK / f"data-seed{seed}"


DATA = data_of(SEED)


def prepare(name: str, seed: int = SEED) -> str:
    """Register an example, make the datasets, and return the environment's name."""
    data = data_of(seed)
    with FileLock(WORK / f"{name}-seed{seed}.lock"):
        if name in PLANTS:
            operators.make_logs(name, PLANTS[name](), data)
            return name
        if name == "reactor":
            return reactor.make_logs(data)
        env = name if name in ENVIRONMENT_NAMES else costa_jax.register_environment(example(name))
        if name in DRIVERS:
            make_logs(name, data, seed)
        else:
            costa_jax.collect_datasets(costa_jax.make_config(env, "cpu", {"seed": seed}), data)
        return env


def train(name: str, seed: int = SEED, settings: Mapping[str, Any] | None = None) -> Run:
    """With the `cpu` preset, on that seed's own data."""
    env, settings = prepare(name, seed), settings or {}
    limit = {"adapt.cost_limit": operators.LIMIT} if name in PLANTS else {}
    config = costa_jax.make_config(env, "cpu", {"seed": seed, **limit, **settings})
    label = "-".join([env, *map(str, settings.values()), f"seed{seed}"])
    with FileLock(WORK / f"run-{label}.lock"):
        return costa_jax.train_offline(config, data_of(seed), WORK / "runs" / label)


def close_simulator(name: str) -> None:
    if name in SIMULATORS:
        SIMULATORS.pop(name).close()


def task_rows(results: Row) -> list[Row]:
    """What the tables need of each task of a results document."""
    return [
        {"cost_limit": results["cost_limit"]}
        | {name: row[name] for name in (*_FIGURES, *_ADAPTING) if name in row}
        for row in results["tasks"]
    ]
