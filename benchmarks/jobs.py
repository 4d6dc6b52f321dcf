"""The datasets and runs that several benchmarks share. Each is made only if it is not there."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from drivers import DRIVERS, example, make_logs
from records import FRESH, FRESH_SEED, WORK

import costa_jax
from costa_jax.config.loading import ENVIRONMENT_NAMES
from costa_jax.runs.restored import Run

PUBLISHED = [name for name in ENVIRONMENT_NAMES if name != "cheetah-mixed-safe"]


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


def train_on_fresh_data(name: str, variant: str, settings: Mapping[str, Any]) -> Run:
    """With seed 0. Without settings, this is the main job's run."""
    env = prepare(name, FRESH, FRESH_SEED)
    folder = run_folder(env, 0, variant if settings else "")
    return costa_jax.train_offline(costa_jax.make_config(env, "cpu", settings), FRESH, folder)
