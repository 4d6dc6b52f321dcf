"""Measure the peak memory of whole commands on two million transitions of an Ant's size."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
from commands import timed_command
from records import Measurement

import costa_jax
from costa_jax.datasets.exchange import read_dataset
from costa_jax.datasets.storage import Log, dataset_path, write_log
from costa_jax.datasets.transition import Transition

ROWS = 2_000_000
HORIZON = 1000
OBS = 29
ACTIONS = 8
ROWS_PER_TASK = {"large": ROWS // 2, "tiny": HORIZON}
TASK_COUNTS = (50, 500)  # In one table, with an episode each.


def write_random(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    walks = rng.standard_normal((rows // HORIZON, HORIZON + 1, OBS), np.float32).cumsum(axis=1)
    obs, next_obs = (x.reshape(rows, OBS) for x in (walks[:, :-1], walks[:, 1:]))
    action = 2 * rng.random((rows, ACTIONS), np.float32) - 1
    reward, cost = rng.random((2, rows), np.float32)
    ends = np.arange(1, rows + 1) % HORIZON == 0
    steps = Transition(obs, action, reward, cost, next_obs, np.zeros_like(ends), ends)
    write_log(path, Log(steps, {}))


def write_tables(folder: Path) -> None:
    steps = read_dataset(folder / "all.npz").steps
    table = {"episode": np.arange(ROWS) // HORIZON, "reward": steps.reward, "cost": steps.cost}
    for name in ("obs", "action"):
        table |= {f"{name}_{x}": y.copy() for x, y in enumerate(getattr(steps, name).T)}
    relation = duckdb.connect().register("steps", table).table("steps")
    relation.to_csv(str(folder / "all.csv"))
    relation.to_parquet(str(folder / "all.parquet"))
    for tasks in TASK_COUNTS:
        labelled = relation.limit(tasks * HORIZON).select("*, episode AS task")
        labelled.to_parquet(str(folder / f"{tasks}-tasks.parquet"))


def write_datasets(folder: Path) -> None:
    write_random(folder / "all.npz", ROWS)
    costa_jax.export_dataset(folder / "all.npz", folder / "all.hdf5")
    costa_jax.export_dataset(folder / "all.npz", folder / "minari-v0", format="minari")
    write_tables(folder)
    for env, rows in ROWS_PER_TASK.items():
        for task in range(2):
            write_random(dataset_path(folder, env, task), rows)


def measure(folder: Path) -> dict[str, dict[str, float]]:
    with ProcessPoolExecutor(1) as elsewhere:  # A command's peak starts from its parent's.
        elsewhere.submit(write_datasets, folder).result()
    names = ("all.npz", "all.hdf5", "all.parquet", "minari-v0")
    records = {f"data info {x}": timed_command("data", "info", folder / x) for x in names}
    tables = {"csv": "all.csv", **{f"tasks-{x}": f"{x}-tasks.parquet" for x in TASK_COUNTS}}
    for env, name in tables.items():
        words = ("data", "import", env, folder / name, "--data", folder)
        records[f"data import {name}"] = timed_command(*words)
    for env in ROWS_PER_TASK:
        places = ("--data", folder, "--out", folder / env)
        flags = (*places, "--preset", "smoke", "--cost-limit", HORIZON)
        records[f"train {env}"] = timed_command("train", env, *flags)
    return records


def measure_and_clear() -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        return measure(Path(folder))


def measurements() -> Iterator[Measurement]:
    yield Measurement("logs/loading", measure_and_clear, is_timed=True)
