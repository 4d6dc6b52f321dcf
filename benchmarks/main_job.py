"""Run `costa run` from nothing for each environment and seed, and print the results as Markdown.

Each job has datasets of its own. Whatever already has a record is skipped, so the script resumes.
The timed jobs come first, and the slow MJX adaptations last.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from costa_jax.files import write_json
from costa_jax.report.tables import format_number, format_share

COSTA = (sys.executable, "-m", "costa_jax")
RECORDS = Path(__file__).parent / "results"
RUNS = Path(__file__).parents[1] / "checkpoints" / "main-job"


def run_from_nothing(env: str, seed: int, folder: Path) -> dict[str, Any]:
    shutil.rmtree(folder, ignore_errors=True)
    job = ["run", env, "--preset", "cpu", "--seed", str(seed)]
    job += ["--data", str(folder / "data"), "--out", str(folder / "run")]
    start = time.perf_counter()
    process = subprocess.Popen([*COSTA, *job], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"costa {' '.join(job)} failed")
    results = json.loads((folder / "run" / "results.json").read_text())
    return {
        "env": env,
        "seed": seed,
        "cost_limit": results["cost_limit"],
        "seconds": seconds,
        "peak_gib": usage.ru_maxrss / 2**20,  # Linux counts it in KiB.
        "native": summarise(results),
        "held_out": adapt(folder, "--ood") if env == "cheetah-vel-safe" else [],
    }


def adapt(folder: Path, *flags: str) -> list[dict[str, Any]]:
    command = [*COSTA, "adapt", str(folder / "run"), "--json", *flags]
    return summarise(json.loads(subprocess.check_output(command)))


def summarise(results: dict[str, Any]) -> list[dict[str, Any]]:
    return [{key: row[key] for key in row if key != "attempts"} for row in results["tasks"]]


def print_tables(records: list[dict[str, Any]]) -> None:
    def line(*cells: Any) -> None:
        print("|", " | ".join(map(str, cells)), "|")

    def header(*cells: str) -> None:
        print()
        line(*cells)
        line(*["---"] * len(cells))

    def score(task: dict[str, Any] | None) -> str:
        return f"{task['return']:,.0f} / {task['cost']:.1f}" if task else "-"

    header(
        *("Environment (limit)", "Seed", "Task", "Return / cost", "Safe episodes"),
        *("Cost to adapt", "On MJX", "Data's safe return"),
    )
    for record in records:
        on_mjx = {task["task"]: task for task in record.get("mjx", [])}
        for task in record["native"] + record["held_out"]:
            line(
                f"{record['env']} ({record['cost_limit']:g})",
                record["seed"],
                f"{task['task']}{', held out' * task['held_out']}",
                score(task),
                format_share(task["safe_fraction"]),
                f"{task['adaptation_cost']:.0f}",
                score(on_mjx.get(task["task"])),
                format_number((task["dataset"] or {}).get("safe_mean_return")),
            )
    header("Environment", "Seed", "Minutes", "Peak GiB")
    for record in filter(lambda record: "seconds" in record, records):
        minutes, memory = f"{record['seconds'] / 60:.1f}", f"{record['peak_gib']:.1f}"
        line(record["env"], record["seed"], minutes, memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=["cheetah-walk-safe", "cheetah-vel-safe"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--mjx-seeds", nargs="*", type=int, default=[0])
    parser.add_argument("--records", type=Path, default=RECORDS)
    arguments = parser.parse_args()
    jobs = {
        arguments.records / f"{env}-seed{seed}.json": (env, seed)
        for env in arguments.envs
        for seed in arguments.seeds
    }
    for path, (env, seed) in jobs.items():
        if not path.exists():
            write_json(path, run_from_nothing(env, seed, RUNS / path.stem))
    records = [json.loads(path.read_text()) for path in jobs]
    for path, record in zip(jobs, records, strict=True):
        if record["seed"] in arguments.mjx_seeds and "mjx" not in record:
            record["mjx"] = adapt(RUNS / path.stem, "--backend", "mjx")
            write_json(path, record)
    print_tables(records)


if __name__ == "__main__":
    main()
