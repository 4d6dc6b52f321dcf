"""Run each collector on the cheetahs, and print how its policy ends up beside PPO-Lagrangian's.

The figures are means over the last tenth of the stored episodes, exploration noise included.
"""

import argparse
import json
from typing import Any

from records import DATA, RECORDS, WORK

import costa_jax
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.files import write_json
from costa_jax.report.tables import format_number, format_share, print_markdown
from costa_jax.simulators.logs import read_logs
from costa_jax.simulators.registry import get_family

REFERENCE = "ppo_lagrangian"
ALGOS = {
    "cheetah-walk-safe": (REFERENCE, "cpo", "trpo_lagrangian"),
    "cheetah-vel-safe": (REFERENCE, "cpo", "trpo_lagrangian", "ppo", "trpo"),
}


def measure(env: str, algo: str) -> list[dict[str, Any]]:
    path = RECORDS / f"collector-{env}-{algo}.json"
    if not path.exists():
        config = costa_jax.make_config(env, "cpu", {"collect.algo": algo})
        folder = DATA if algo == REFERENCE else WORK / "collectors" / algo
        tasks = []
        for log in read_logs(list(costa_jax.collect_datasets(config, folder).values()), env):
            table = EpisodeTable.of(log.steps)
            last = slice(-len(table.costs) // 10, None)
            tasks.append({"return": table.returns[last].mean(), "cost": table.costs[last].mean()})
        write_json(path, tasks)
    return json.loads(path.read_text())


def describe(env: str, algo: str) -> dict[str, str]:
    tasks = measure(env, algo)
    reference = measure(env, REFERENCE)
    shares = [x["return"] / y["return"] for x, y in zip(tasks, reference, strict=True)]
    return {
        "Environment": env.removesuffix("-safe"),
        "Collector": f"`{algo}`",
        "Return by task": " / ".join(format_number(task["return"]) for task in tasks),
        "Cost by task": " / ".join(format_number(task["cost"], 1) for task in tasks),
        "Limit": f"{get_family(env).cost_limit:g}",
        "Least share of the first row's return": format_share(min(shares)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=ALGOS, default=ALGOS)
    print_markdown([describe(env, algo) for env in parser.parse_args().envs for algo in ALGOS[env]])


if __name__ == "__main__":
    main()
