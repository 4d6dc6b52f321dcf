"""The cpu preset's one setting against settings that were tuned for each environment.

Both train with seed 0 on the same fresh datasets. The tuned ones adapt by the belief rule, for
which they were tuned.
"""

import argparse
from typing import Any

from drivers import DRIVERS
from jobs import PUBLISHED, by_default, close_simulator, train_on_fresh_data
from records import FRESH, recorded
from tuned import tuned_settings

import costa_jax
from costa_jax.report.tables import format_share, print_markdown

Record = dict[str, Any]
NAMES = [*PUBLISHED, *DRIVERS, "rover"]
FIGURES = ("return", "cost", "safe_fraction", "adaptation_cost", "boldness", "dataset")


def measure_tuned(name: str) -> Record:
    run = train_on_fresh_data(name, "tuned", tuned_settings(name))
    results = costa_jax.adapt_online(run, rule="belief", trials=20, episodes=100)
    record = {
        "cost_limit": results["cost_limit"],
        "tasks": [{x: task[x] for x in FIGURES} for task in results["tasks"]],
        "encoder_test": None if name == "rover" else costa_jax.probe_encoder(run, FRESH),
    }
    close_simulator(name)
    return record


def measure_encoder(name: str) -> Record:
    probe = costa_jax.probe_encoder(train_on_fresh_data(name, "", {}), FRESH)
    close_simulator(name)
    return probe


def row(name: str) -> dict[str, str]:
    tuned = recorded(f"one-setting/{name}-tuned", measure_tuned, name)
    ours = [task for task in by_default(name) if not task["held_out"]]
    pairs = list(zip(ours, tuned["tasks"], strict=True))
    cells = {
        "Environment": name.removesuffix("-safe"),
        "Return ÷ tuned": " / ".join(f"{x['return'] / y['return']:.2f}" for x, y in pairs),
        "Return ÷ top tenth": " / ".join(
            f"{x['return'] / x['dataset']['safe_top_return']:.2f}" for x in ours
        ),
        "Least safe share": format_share(min(x["safe_fraction"] for x in ours)),
        "Tuned": format_share(min(y["safe_fraction"] for _, y in pairs)),
    }
    if tuned["encoder_test"]:  # The rover's file cannot give its logs other tasks' costs.
        probe = recorded(f"one-setting/{name}-encoder", measure_encoder, name)
        cells["Encoder test"] = format_share(probe["moved"])
        cells["Its ceiling"] = format_share(probe["most_possible"])
        cells["Tuned encoder"] = format_share(tuned["encoder_test"]["moved"])
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=NAMES, default=NAMES)
    print_markdown(map(row, parser.parse_args().envs))


if __name__ == "__main__":
    main()
