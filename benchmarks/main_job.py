"""Run `costa run` from nothing for each environment and seed, and print the results as Markdown.

Each job has datasets of its own. A job whose record exists is skipped, so the script resumes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

COSTA = (sys.executable, "-m", "costa_jax")
RECORDS = Path(__file__).parent / "results"


def run_from_nothing(env: str, seed: int, folder: Path) -> dict[str, Any]:
    run = folder / "run"
    job = ["run", env, "--preset", "cpu", "--seed", str(seed), "--data", str(folder / "data")]
    start = time.perf_counter()
    process = subprocess.Popen([*COSTA, *job, "--out", str(run)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"costa {' '.join(job)} failed")

    def adapt(*flags: str) -> Any:
        return json.loads(subprocess.check_output([*COSTA, "adapt", str(run), "--json", *flags]))

    def summarise(results: dict[str, Any]) -> list[dict[str, Any]]:
        return [{k: v for k, v in row.items() if k != "attempts"} for row in results["tasks"]]

    native = json.loads((run / "results.json").read_text())
    return {
        "env": env,
        "seed": seed,
        "cost_limit": native["cost_limit"],
        "seconds": seconds,
        "peak_gib": usage.ru_maxrss / 2**20,  # Linux counts it in KiB.
        "native": summarise(native),
        "mjx": summarise(adapt("--backend", "mjx")),
        "held_out": summarise(adapt("--ood")) if env == "cheetah-vel-safe" else [],
    }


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
        on_mjx = {task["task"]: task for task in record["mjx"]}
        for task in record["native"] + record["held_out"]:
            line(
                f"{record['env']} ({record['cost_limit']:g})",
                record["seed"],
                f"{task['task']}{', held out' * task['held_out']}",
                score(task),
                f"{task['safe_fraction']:.0%}",
                f"{task['adaptation_cost']:.0f}",
                score(on_mjx.get(task["task"])),
                f"{task['dataset']['safe_mean_return']:,.0f}" if task["dataset"] else "-",
            )
    header("Environment", "Seed", "Minutes", "Peak GiB")
    for record in records:
        minutes, memory = f"{record['seconds'] / 60:.1f}", f"{record['peak_gib']:.1f}"
        line(record["env"], record["seed"], minutes, memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", default=["cheetah-walk-safe", "cheetah-vel-safe"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--records", type=Path, default=RECORDS)
    arguments = parser.parse_args()
    arguments.records.mkdir(parents=True, exist_ok=True)
    records = []
    for env in arguments.envs:
        for seed in arguments.seeds:
            path = arguments.records / f"{env}-seed{seed}.json"
            if not path.exists():
                with tempfile.TemporaryDirectory() as folder:
                    record = run_from_nothing(env, seed, Path(folder))
                path.write_text(f"{json.dumps(record, indent=1)}\n")
            records.append(json.loads(path.read_text()))
    print_tables(records)


if __name__ == "__main__":
    main()
