"""Transfer to a held-out task against learning from nothing, and the published rule's ablations."""

import json
from typing import Any

import numpy as np
from levels import train
from records import WORK, recorded, run_parts

import costa_jax
from costa_jax.report.tables import format_number, format_share, print_markdown

Record = dict[str, Any]
SEED = 2
HELD_OUT = {"ant-dir-safe": 3, "cheetah-vel-safe": 4}
ABLATED = ("cheetah-vel-safe", "ant-dir-safe")
ABLATIONS: dict[str, dict[str, Any]] = {
    "The published rule": {},
    "No selection": {"selection": False},
    "No offline contexts": {"offline_contexts": False},
    "No cut": {"cut": False},
}


def measure_transfer(env: str, start: str) -> Record:
    folder = WORK / "transfer" / f"{env}-{start}"
    results = costa_jax.transfer_online(train(env, SEED), HELD_OUT[env], folder, start=start)
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    curve = [[round(line[x], 1) for x in ("step", "return", "cost")] for line in lines]
    return {name: x for name, x in results.items() if name != "run"} | {"curve": curve}


def transfer() -> None:
    rows = []
    for env in HELD_OUT:
        for start in ("adapted", "nothing"):
            record = recorded(f"transfer-{env}-{start}", measure_transfer, env, start)
            steps, _, costs = np.transpose(record["curve"])
            (before,), (after,) = record["before"], record["tasks"]
            rows.append(
                {
                    "Environment": env,
                    "Start": start,
                    "Before": _score(before),
                    "After": _score(after),
                    "Kept step": format_number(record["kept_step"]),
                    "Safe episodes": format_share(after["safe_fraction"]),
                    "Last step over the limit": format_number(
                        steps[costs > record["cost_limit"]].max(initial=0)
                    ),
                    "All cost": format_number(record["adaptation_cost"] + record["learning_cost"]),
                }
            )
    print_markdown(rows)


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


def _score(task: Record) -> str:
    return f"{format_number(task['return'])} / {format_number(task['cost'], 1)}"


if __name__ == "__main__":
    run_parts(__doc__, transfer, ablations)
