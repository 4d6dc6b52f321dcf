"""The `paper` preset on both cheetahs, with smaller networks and batches, to fit a CPU.

CPO collects as the original's does, but for a tenth as long on cheetah-vel.
"""

from collections.abc import Iterator

from jobs import task_rows
from records import SEED, WORK, Measurement, Row

import costa_jax
from costa_jax.runs.folder import Folder

SIZES = {
    "seed": SEED,
    "collect": {"hidden": [64, 64], "value_epochs": 8, "value_minibatches": 4, "fisher_stride": 4},
    "cost_model": {"steps": 3000, "members": 3},
    "context": {"steps": 2000, "transitions": 128, "contexts_per_task": 4},
    "policy.hidden": [128, 128],
    "adapt": {"trials": 10, "episodes": 50, "curve_episodes": 0},
}
ENVS: dict[str, Row] = {
    "cheetah-vel-safe": {"collect.steps": 3_000_000, "policy.batch_size": 86},
    "cheetah-walk-safe": {"policy.batch_size": 128},
}
# The original has the conservative term for its Ants alone.
VARIANTS: dict[str, Row] = {
    "published": {},
    "conservative": {"cpq.conservative_weight": 5, "cpq.proposals": 1, "policy.steps": 60_000},
}


def measure(env: str, variant: str) -> Row:
    config = costa_jax.make_config(env, "paper", SIZES | ENVS[env] | VARIANTS[variant])
    costa_jax.collect_datasets(config, data := WORK / "paper")
    run = costa_jax.train_offline(config, data, data / f"{env}-{variant}")
    held_out = task_rows(costa_jax.adapt_online(run, ood=True)) if "vel" in env else []
    value = Folder(data / f"{env}-{variant}").read_metrics()[-1]
    return {
        "training": task_rows(costa_jax.adapt_online(run)),
        "held out": held_out,
        "reward_value": value["policy/reward_value"],
    }


def measurements() -> Iterator[Measurement]:
    return (Measurement(f"paper/{x}-{y}", measure, (x, y)) for y in VARIANTS for x in ENVS)
