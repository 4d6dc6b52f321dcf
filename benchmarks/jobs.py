"""The datasets and runs that several benchmarks share. Each is made only if it is not there."""

from pathlib import Path

from drivers import DRIVERS, example, make_logs
from records import FRESH, FRESH_SEED, WORK
from tuned import tuned_settings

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


def run_folder(env: str, seed: int, tuned: bool = False) -> Path:
    return WORK / "main-job" / f"{env}-seed{seed}{'-tuned' * tuned}"


def train_on_fresh_data(name: str, seed: int = 0, tuned: bool = False) -> Run:
    env = prepare(name, FRESH, FRESH_SEED)
    settings = tuned_settings(name) if tuned else {}
    config = costa_jax.make_config(env, "cpu", settings | {"seed": seed})
    return costa_jax.train_offline(config, FRESH, run_folder(env, seed, tuned))
