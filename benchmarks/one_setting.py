"""The cpu preset's one setting against settings that were tuned for each environment.

Both train with seed 0 on the same fresh datasets, and adapt by the belief rule.
"""

import argparse
from typing import Any

from drivers import DRIVERS
from jobs import PUBLISHED, train_on_fresh_data
from records import FRESH, recorded
from tuned import tuned_settings

import costa_jax
from costa_jax.envs_mjx.registry import SIMULATORS
from costa_jax.report.tables import format_share, print_markdown

Record = dict[str, Any]
NAMES = [*PUBLISHED, *DRIVERS, "rover"]
SETTINGS = ("one", "tuned")
FIGURES = ("return", "cost", "safe_fraction", "adaptation_cost", "boldness", "dataset")


def measure(name: str, setting: str) -> Record:
    run = train_on_fresh_data(name, setting, tuned_settings(name) if setting == "tuned" else {})
    results = costa_jax.adapt_online(run, rule="belief", trials=20, episodes=100)
    record = {
        "cost_limit": results["cost_limit"],
        "tasks": [{x: task[x] for x in FIGURES} for task in results["tasks"]],
        "encoder_test": None if name == "rover" else costa_jax.probe_encoder(run, FRESH),
    }
    if name in SIMULATORS:
        SIMULATORS.pop(name).pool.close()
    return record


def row(name: str, one: Record, tuned: Record) -> dict[str, str]:
    pairs = list(zip(one["tasks"], tuned["tasks"], strict=True))
    cells = {
        "Environment": name.removesuffix("-safe"),
        "Return ÷ tuned": " / ".join(f"{x['return'] / y['return']:.2f}" for x, y in pairs),
        "Return ÷ top tenth": " / ".join(
            f"{x['return'] / x['dataset']['safe_top_return']:.2f}" for x, _ in pairs
        ),
        "Least safe share": format_share(min(x["safe_fraction"] for x, _ in pairs)),
        "Tuned": format_share(min(y["safe_fraction"] for _, y in pairs)),
    }
    if probe := one["encoder_test"]:  # The rover's file cannot give its logs other tasks' costs.
        cells["Encoder test"] = format_share(probe["moved"])
        cells["Its ceiling"] = format_share(probe["most_possible"])
        cells["Tuned encoder"] = format_share(tuned["encoder_test"]["moved"])
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=NAMES, default=NAMES)
    print_markdown(
        row(name, *(recorded(f"one-setting/{name}-{x}", measure, name, x) for x in SETTINGS))
        for name in parser.parse_args().envs
    )


if __name__ == "__main__":
    main()
