"""Part the encoder from the rule: each method told its task, by the published rule, and by its own.

All have the cpu preset's one setting, the same fresh datasets and seed 0.
"""

import argparse
from typing import Any

from jobs import PUBLISHED, train_on_fresh_data
from records import recorded

import costa_jax
from costa_jax.report.tables import format_number, print_markdown

Record = dict[str, Any]
ENVS = ("cheetah-vel-safe", "cheetah-walk-safe")
# With no weight on an advantage, the careful end clones the best safe episodes.
CLONING = {"in_sample.cost_weight": 0, "in_sample.episode_cost_weight": 0, "adapt.boldness": 0}
RIVALS: dict[str, Record] = {
    "costa": {},
    "focal": {"method": "focal"},
    "corro": {"method": "corro"},
    "pearl": {"method": "pearl"},
    "cloning": {"method": "focal", **CLONING},
}
TRIALS: Record = {"trials": 10, "episodes": 50}


def measure(env: str, rival: str) -> Record:
    run = train_on_fresh_data(env, rival, RIVALS[rival])
    results = {"told": costa_jax.evaluate_run(run, episodes=TRIALS["episodes"])}
    if rival != "cloning":
        results["published rule"] = costa_jax.adapt_online(run, rule="paper", **TRIALS)
        results["own rule"] = costa_jax.adapt_online(run, **TRIALS)
    figures = ("return", "cost", "safe_fraction", "adaptation_cost")
    return {
        name: {x: [task[x] for task in result["tasks"]] for x in figures if x in result["tasks"][0]}
        for name, result in results.items()
    }


def cells(figures: Record) -> dict[str, str]:
    titles = {"return": "Return", "cost": "Cost", "adaptation_cost": "To adapt"}
    return {titles[x]: " / ".join(map(format_number, figures.get(x, ()))) for x in titles}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=PUBLISHED, default=ENVS)
    print_markdown(
        {"Environment": env, "Method": rival, "Context": name} | cells(figures)
        for env in parser.parse_args().envs
        for rival in RIVALS
        for name, figures in recorded(f"rivals/{env}-{rival}", measure, env, rival).items()
    )


if __name__ == "__main__":
    main()
