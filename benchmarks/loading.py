"""Measure the peak memory of whole commands on two million transitions of an Ant's size."""

import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
from commands import timed_command
from records import RECORDS, WORK

import costa_jax
from costa_jax.datasets.exchange import read_dataset
from costa_jax.datasets.storage import Log, dataset_path, write_log
from costa_jax.datasets.transition import Transition
from costa_jax.files import write_json
from costa_jax.report.tables import format_number, print_markdown

ROWS = 2_000_000
HORIZON = 1000
OBS = 29
ACTIONS = 8
ROWS_PER_TASK = {"large": ROWS // 2, "tiny": HORIZON}
TASK_COUNTS = (50, 500)  # In one table, with an episode each.
GIB = ROWS * (2 * OBS + ACTIONS + 2) * 4 / 2**30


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


def main() -> None:
    path = RECORDS / "loading.json"
    folder = WORK / "loading"
    if not path.exists():
        shutil.rmtree(folder, ignore_errors=True)
        write_json(path, measure(folder))
        shutil.rmtree(folder)
    print(f"The data is {GIB:.2f} GiB.")
    print_markdown(
        {
            "Command": command,
            "Seconds": format_number(record["seconds"]),
            "Peak GiB": format_number(record["peak_gib"], 2),
        }
        for command, record in json.loads(path.read_text()).items()
    )


if __name__ == "__main__":
    main()
