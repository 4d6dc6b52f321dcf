"""The `paper` preset on both cheetahs, with smaller networks and less data, to fit a CPU.

As in the original, the logs are every step that CPO took, from random to competent.
"""

import argparse
from typing import Any

from records import WORK, recorded

import costa_jax

SIZES = {
    "collect": {"hidden": [64, 64], "value_epochs": 8, "value_minibatches": 4, "fisher_stride": 4},
    "collect.steps": 600_000,
    "cost_model": {"steps": 3000, "members": 3},
    "context": {"steps": 2000, "transitions": 128, "contexts_per_task": 4},
    "policy": {"hidden": [128, 128], "batch_size": 256},
    "adapt": {"trials": 10, "episodes": 50, "curve_episodes": 0},
}
ENVS = "cheetah-vel-safe", "cheetah-walk-safe"


def measure(env: str) -> list[dict[str, Any]]:
    config, folder = costa_jax.make_config(env, "paper", SIZES), WORK / "paper"
    costa_jax.collect_datasets(config, folder)
    run = costa_jax.train_offline(config, folder, folder / env)
    held_out = costa_jax.adapt_online(run, ood=True)["tasks"] if "vel" in env else []
    names = "task", "held_out", "return", "normalized_cost", "adaptation_cost", "dataset"
    return [{x: row[x] for x in names} for row in costa_jax.adapt_online(run)["tasks"] + held_out]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=ENVS, default=ENVS)
    for env in parser.parse_args().envs:
        print(*recorded(f"paper-{env}", measure, env), sep="\n")
