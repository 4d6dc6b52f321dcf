"""Transfer to held-out tasks against adaptation alone, and the published rule's ablations."""

import dataclasses
import json
from typing import Any

import pages
from levels import train
from records import DATA, WORK, recorded, run_parts

import costa_jax
from costa_jax.envs_mjx.robots.cheetah import CHEETAH_MIXED, Mixed
from costa_jax.report.tables import format_number, print_markdown
from costa_jax.simulators.registry import FAMILIES

Record = dict[str, Any]
SEED = 2
# A heavy cheetah with motors of half the strength, which is far outside the training tasks.
WEAK = Mixed(target=2.5, limit=2.5, mass=1.3, friction=1, gain=0.5)
TASKS = [
    (CHEETAH_MIXED.name, 5),
    ("ant-dir-safe", 3),
    (CHEETAH_MIXED.name, 3),
    (CHEETAH_MIXED.name, 4),
]
ABLATED = ("cheetah-vel-safe", "ant-dir-safe")
ABLATIONS: dict[str, dict[str, Any]] = {
    "The published rule": {},
    "No selection": {"selection": False},
    "No offline contexts": {"offline_contexts": False},
    "No cut": {"cut": False},
}


def measure_transfer(env: str, task: int, seed: int) -> Record:
    costa_jax.collect_datasets(config := costa_jax.make_config(env, "cpu"), DATA)
    run = costa_jax.train_offline(config, DATA, WORK / "new-constraints" / env)
    folder = WORK / "transfer" / f"{env}-task{task}-seed{seed}"
    results = costa_jax.transfer_online(run, task, folder, data=DATA, seed=seed)
    rounds = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
    return {name: x for name, x in results.items() if name != "run"} | {"rounds": rounds}


def transfer() -> None:
    held_out = [*CHEETAH_MIXED.held_out, WEAK]
    FAMILIES[CHEETAH_MIXED.name] = dataclasses.replace(CHEETAH_MIXED, held_out=held_out)
    for env, task in TASKS:
        recorded(f"transfer-{env}-task{task}", measure_transfer, env, task, SEED)
    print_markdown(pages.transfer())


def measure_ablations(env: str) -> Record:
    run = train(env, SEED)
    figures = ("return", "cost", "safe_fraction", "adaptation_cost")
    record = {}
    for name, settings in ABLATIONS.items():
        tasks = costa_jax.adapt_online(run, rule="paper", trials=5, episodes=50, **settings)[
            "tasks"
        ]
        record[name] = {x: [round(task[x], 2) for task in tasks] for x in figures}
    return record


def ablations() -> None:
    print_markdown(
        {"Environment": env, "Rule": name}
        | {x: " / ".join(map(format_number, row[x])) for x in ("return", "cost", "adaptation_cost")}
        for env in ABLATED
        for name, row in recorded(f"rule-ablations-{env}", measure_ablations, env).items()
    )


if __name__ == "__main__":
    run_parts(__doc__, transfer, ablations)
