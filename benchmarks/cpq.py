"""`--learner cpq` on the six environments, and what each of its parts does."""

import argparse
from typing import Any

import numpy as np
from jobs import PUBLISHED, train_on_fresh_data
from records import recorded

import costa_jax
from costa_jax.report.tables import format_number, format_share, print_markdown

Record = dict[str, Any]
VARIANTS: dict[str, dict[str, Any]] = {
    "cpq": {},
    "no-cvae": {"cpq.ood_term": False},
    "cloning": {"cpq.ood_term": False, "cpq.reward_pull": 0, "cpq.cost_pull": 0},
}
SEEDS = (3, 4, 5)  # Lower ones, and those from 100, served to design the anchor.
FIGURES = ("return", "cost", "safe_fraction", "adaptation_cost")


def measure(env: str, variant: str, seed: int) -> Record:
    run = train_on_fresh_data(env, variant, {"learner": "cpq", **VARIANTS[variant]}, seed)
    adapted = costa_jax.adapt_online(run, trials=5, episodes=100)
    told = costa_jax.evaluate_run(run, episodes=50)
    return {
        "cost_limit": adapted["cost_limit"],
        "safe_mean": [task["dataset"]["safe_mean_return"] for task in adapted["tasks"]],
        "top_tenth": [task["dataset"]["safe_top_return"] for task in adapted["tasks"]],
        "adapted": {x: [task[x] for task in adapted["tasks"]] for x in FIGURES},
        "steers": [task["steers"] for task in adapted["tasks"]],
        "told": {x: [task[x] for task in told["tasks"]] for x in FIGURES[:3]},
    }


def row(records: list[Record], evaluation: str) -> dict[str, str]:
    """By task, the worst seed's figure."""
    returns, costs, safe = (
        np.array([x[evaluation][name] for x in records]) for name in FIGURES[:3]
    )

    def shares(reference: str) -> str:
        return " / ".join(f"{x:.2f}" for x in returns.min(axis=0) / records[0][reference])

    return {
        "Seeds": str(len(records)),
        "Return ÷ safe mean": shares("safe_mean"),
        "÷ top tenth": shares("top_tenth"),
        "Cost": " / ".join(format_number(x, 1) for x in costs.max(axis=0)),
        "Safe episodes": format_share(safe.min()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=PUBLISHED, default=PUBLISHED)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    arguments = parser.parse_args()
    tables: dict[str, list[dict[str, str]]] = {"adapted": [], "told": []}
    for env in arguments.envs:
        for variant in arguments.variants:
            seeds = SEEDS[: 3 if env.startswith("cheetah") and variant == "cpq" else 1]
            records = [
                recorded(f"cpq/{env}-{variant}-seed{x}", measure, env, variant, x) for x in seeds
            ]
            if variant == "cpq":
                tables["adapted"].append({"Environment": env, **row(records, "adapted")})
            tables["told"].append({"Environment": env, "": variant, **row(records[:1], "told")})
    for rows in filter(None, tables.values()):
        print_markdown(rows)


if __name__ == "__main__":
    main()
