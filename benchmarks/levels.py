"""How well a run's levels are estimated from its logs, and whether the exported one is safe.

The truth of an estimate is the mean of the simulator's episodes. Each chosen level then plays
further episodes, which neither check has seen. Whatever has a record is skipped.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
from drivers import DRIVERS
from jobs import PUBLISHED, prepare
from records import DATA, WORK, recorded

import costa_jax
from costa_jax.adapt.levels import looks_safe
from costa_jax.adapt.trial_ground import TrialGround
from costa_jax.datasets.limit import within
from costa_jax.report.tables import format_number, format_share, print_markdown
from costa_jax.runs.restored import Run

NAMES = [*PUBLISHED, *DRIVERS, "go1", "rover"]
BASES = ("estimate", "episodes")
EPISODES = 50
SEED = 1  # Seeds 0 and 100 served to design the estimate.
Record = dict[str, Any]


def train(name: str, seed: int) -> Run:
    env = prepare(name, DATA, 0)
    config = costa_jax.make_config(env, "cpu", {"seed": seed})
    return costa_jax.train_offline(config, DATA, WORK / "levels" / f"{env}-seed{seed}")


def measure(name: str, seed: int) -> Record:
    run = train(name, seed)
    checks = {basis: costa_jax.check_run(run, data=DATA, basis=basis) for basis in BASES}
    ground = TrialGround.open(run, False, None, "auto", {})
    contexts = np.mean(ground.agent.offline_contexts, axis=1)[:, None, None]
    fresh = {}
    for boldness in {check["boldness"] for check in checks.values()}:
        choice = costa_jax.Choice(contexts, np.full((1, 1, 1), boldness, np.float32))
        fresh[boldness] = ground.rows(ground.score("verify", choice, ground.keys[1], EPISODES))
    return {basis: slim(check, fresh[check["boldness"]]) for basis, check in checks.items()}


def slim(check: Record, fresh: list[Record]) -> Record:
    """Only what the tables need, with a row for each level and task."""
    rows = [
        {"boldness": level["boldness"], "looks_safe": looks_safe(task, check["cost_limit"])}
        | {x: np.round([task[x], *task["intervals"][x]], 2).tolist() for x in ("return", "cost")}
        for level in check["levels"]
        for task in level["tasks"]
    ]
    tasks = [
        {x: task[x] for x in ("return", "cost", "safe_fraction")}
        | {"logged_return": task["dataset"]["safe_mean_return"]}
        for task in fresh
    ]
    return {x: check[x] for x in ("cost_limit", "boldness", "safe")} | {
        "fresh": tasks,
        "rows": rows,
    }


def choices(name: str, record: Record) -> Iterator[dict[str, str]]:
    for basis, check in record.items():
        tasks = check["fresh"]
        yield {
            "Environment": name,
            "Limit": f"{check['cost_limit']:g}",
            "Basis": basis,
            "Boldness": f"{check['boldness']:g}",
            "Called safe": "yes" if check["safe"] else "no",
            "Worst cost": format_number(max(x["cost"] for x in tasks), 1),
            "Worst safe share": format_share(min(x["safe_fraction"] for x in tasks)),
            "Worst return ÷ logs' safe mean": format_number(
                min(x["return"] / x["logged_return"] for x in tasks), 2
            ),
        }


def coverage(name: str, records: list[Record]) -> dict[str, str]:
    counts = []
    for record in records:
        limit = record["episodes"]["cost_limit"]
        for guess, truth in zip(*(record[basis]["rows"] for basis in BASES), strict=True):
            held = [guess[x][1] <= truth[x][0] <= guess[x][2] for x in ("return", "cost")]
            safe = within(truth["cost"][0], limit)
            above = truth["cost"][0] > guess["cost"][2]
            counts.append([*held, above, safe, guess["looks_safe"] and safe, guess["looks_safe"]])
    returns, costs, above, safe, found, passed = np.sum(counts, axis=0)
    return {
        "Environment": name,
        "Levels × tasks": str(len(counts)),  # noqa: RUF001
        "Return held": format_share(returns / len(counts)),
        "Cost held": format_share(costs / len(counts)),
        "Cost above the interval": str(above),
        "Unsafe ones passed": f"{passed - found} of {len(counts) - safe}",
        "Safe ones passed": f"{found} of {safe}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--seed", type=int, default=SEED)
    arguments = parser.parse_args()
    seed = arguments.seed
    records = {x: recorded(f"levels-{x}-seed{seed}", measure, x, seed) for x in arguments.envs}
    print_markdown(row for name, record in records.items() for row in choices(name, record))
    rows = [coverage(name, [record]) for name, record in records.items()]
    print_markdown([*rows, coverage("All", list(records.values()))])


if __name__ == "__main__":
    main()
