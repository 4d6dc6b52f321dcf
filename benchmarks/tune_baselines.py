"""Tune each baseline on a seed that no result uses, and print every candidate's figures.

First its training settings, then its adaptation settings on the best of those. A candidate is
better if it overspends less on the training tasks after adaptation, and then if it returns more.
Standing still spends nothing, so those with under half of the method's best return come last.
"""

import argparse
import itertools
import json
from typing import Any

from records import DATA, RECORDS, WORK
from tuned import tuned_settings

import costa_jax
from costa_jax.files import write_json
from costa_jax.report.tables import format_number, print_markdown

Settings = dict[str, Any]
SEED = 100
_FOCAL = [
    {"context.learning_rate": 1e-3, "context.episode_contexts": 3},
    {"context.learning_rate": 1e-3, "context.episode_contexts": 0},
    {"context.learning_rate": 2e-4, "context.episode_contexts": 3},
]
TRAINING: dict[str, list[Settings]] = {
    "focal": _FOCAL,
    "idaq": _FOCAL,
    "corro": [
        {"context.learning_rate": rate, "context.temperature": temperature}
        for rate, temperature in ((1e-3, 0.1), (1e-4, 0.1), (1e-4, 1.0))
    ],
    "pearl": [{"context.kl_weight": x} for x in (0.1, 1e-3, 1e-4)],
    "vanilla": [{}],
}
# These can give every task one context. Adaptation fails either way, so only offline shows it.
ALSO_JUDGED_OFFLINE = ("corro", "pearl")
BOLDNESS_OFFSETS = (0.0, 1.0, -1.0, -2.5)  # From COSTA's.
EXPLORATION = (0.1, 0.0, 0.3, 1.0)


def measure(env: str, method: str, training: Settings, adapting: Settings) -> Settings:
    path = RECORDS / f"tuning-{env}.json"
    records = json.loads(path.read_text()) if path.exists() else []
    candidate = {"method": method, "training": training, "adapting": adapting}
    if known := [record for record in records if candidate.items() <= record.items()]:
        return known[0]

    def configured(method: str) -> Any:
        settings = tuned_settings(env, method) | {"seed": SEED, **training}
        return costa_jax.make_config(env, "cpu", settings)

    trained_as = "focal" if method == "idaq" else method
    name = "-".join(map(str, (env, trained_as, *training.values())))
    run = costa_jax.train_offline(configured(trained_as), DATA, WORK / "tuning" / name)
    results = costa_jax.adapt_online(
        run.with_config(configured(method)), trials=5, episodes=15, least_boldness=-5, **adapting
    )
    tasks = results["tasks"]
    limit = results["cost_limit"]
    offline = []
    if method in ALSO_JUDGED_OFFLINE:
        offline = costa_jax.evaluate_run(run, episodes=6)["tasks"]
    record = candidate | {
        "returns": [task["return"] for task in tasks],
        "costs": [task["cost"] for task in tasks],
        "overspend": sum(max(task["cost"] - limit, 0) for task in tasks + offline),
    }
    write_json(path, [*records, record])
    return record


def best_first(records: list[Settings]) -> list[Settings]:
    useful = max(sum(record["returns"]) for record in records) / 2
    return sorted(
        records, key=lambda x: (sum(x["returns"]) < useful, x["overspend"], -sum(x["returns"]))
    )


def tune(env: str, method: str) -> list[Settings]:
    costas = tuned_settings(env)["adapt.boldness"]
    choices = {"boldness": [costas + offset for offset in BOLDNESS_OFFSETS]}
    if method != "vanilla":
        choices["exploration_std"] = list(EXPLORATION)
    adapting = {name: values[0] for name, values in choices.items()}
    records = [measure(env, method, training, adapting) for training in TRAINING[method]]
    for name, values in choices.items():
        best = best_first(records)[0]
        for value in values[1:]:
            records.append(measure(env, method, best["training"], best["adapting"] | {name: value}))
    return best_first(records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("--methods", nargs="+", choices=TRAINING, default=TRAINING)
    arguments = parser.parse_args()
    print_markdown(
        {
            "Method": record["method"],
            "Settings": json.dumps(record["training"] | record["adapting"]),
            "Return": " / ".join(map(format_number, record["returns"])),
            "Cost": " / ".join(map(format_number, record["costs"])),
        }
        for record in itertools.chain(*(tune(arguments.env, x) for x in arguments.methods))
    )


if __name__ == "__main__":
    main()
