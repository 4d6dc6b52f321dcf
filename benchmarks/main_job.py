"""Measure the main job on each environment and seed, and print the results as Markdown.

An environment's seeds share one dataset. Whatever has a record is skipped, and datasets and runs
that exist are kept, so the script resumes.
"""

import argparse
import json
from typing import Any

from commands import timed_command
from jobs import PUBLISHED, TRIALS, by_default, run_folder, task_rows
from main_job_tables import print_tables
from records import FRESH, FRESH_SEED, RECORDS

import costa_jax
from costa_jax.config.loading import ENVIRONMENT_NAMES
from costa_jax.files import write_json
from costa_jax.simulators.registry import get_family

PAPER_TRIALS = 10
OTHER_LIMITS = {"cheetah-vel-safe": (10, 100)}


def timed(command: str, env: str, *flags: Any) -> dict[str, float]:
    return timed_command(command, env, "--preset", "cpu", "--data", FRESH, *flags)


def collect(env: str) -> None:
    fresh = not any(FRESH.glob(f"{env}_*/*.npz"))
    timing = timed("collect", env, "--seed", FRESH_SEED)
    if fresh:
        write_json(RECORDS / f"{env}-data.json", timing)


def measure(env: str, seed: int) -> dict[str, Any]:
    folder = run_folder(env, seed)
    fresh = not folder.exists()
    flags = "--seed", seed, "--out", folder, "--trials", TRIALS, "--rule", "belief"
    timing = timed("run", env, *flags)
    run = costa_jax.load_run(folder)
    belief = [json.loads((folder / "results.json").read_text())]
    if get_family(env).held_out_tasks:
        belief.append(costa_jax.adapt_online(run, ood=True))
    belief += [costa_jax.adapt_online(run, cost_limit=x) for x in OTHER_LIMITS.get(env, ())]
    paper = costa_jax.adapt_online(run, rule="paper", trials=PAPER_TRIALS)
    return {
        "env": env,
        "seed": seed,
        "timing": timing if fresh else None,
        "belief": task_rows(*belief),
        "paper": task_rows(paper),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=ENVIRONMENT_NAMES, default=PUBLISHED)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    records = {}
    collections = {}
    for env in arguments.envs:
        paths = {seed: RECORDS / f"{env}-seed{seed}.json" for seed in arguments.seeds}
        if not all(path.exists() for path in paths.values()):
            collect(env)
        for seed, path in paths.items():
            if not path.exists():
                write_json(path, measure(env, seed))
        records[env] = [
            json.loads(path.read_text()) | {"default": by_default(env, seed)}
            for seed, path in paths.items()
        ]
        if (path := RECORDS / f"{env}-data.json").exists():
            collections[env] = json.loads(path.read_text())
    print_tables(records, collections)


if __name__ == "__main__":
    main()
