"""The six methods, each told its task, adapting by the published rule, and by its own.

All have the `cpu` preset's learner and sizes, and the main job's data. COSTA's own rule is the main
job. IDAQ trains as FOCAL does, so the two share a run. The encoder test reads the same runs.
"""

from collections.abc import Iterator

from jobs import data_of, task_rows, train
from records import ENCODERS, PUBLISHED, SEED, SEEDS, Measurement, Row

import costa_jax

TRIALS: Row = {"trials": 5, "episodes": 50}
TRAININGS: dict[str, Row] = {
    "costa": {},
    **{name: {"method": name} for name in ("focal", "corro", "pearl", "vanilla")},
    "anchored-cpq": {"learner": "cpq"},
}


def measure(env: str, training: str, seed: int) -> dict[str, list[Row]]:
    run = train(env, seed, TRAININGS[training])
    rules: dict[str, Row] = {"published": {"rule": "paper"}} if training != "vanilla" else {}
    if training in ("focal", "corro", "pearl"):
        rules["own"] = {}
    if training == "focal":
        idaq = costa_jax.make_config(env, "cpu", {"method": "idaq"}).adapt
        rules["idaq"] = {"rule": idaq.rule, "cost_slack": idaq.cost_slack}
    results = {name: costa_jax.adapt_online(run, **TRIALS, **x) for name, x in rules.items()}
    results["told"] = costa_jax.evaluate_run(run, episodes=TRIALS["episodes"])
    return {name: task_rows(x) for name, x in results.items()}


def probe(env: str) -> dict[str, list[Row]]:
    """The encoder test of each method, by seed."""

    def shares(training: str, seed: int) -> Row:
        results = costa_jax.probe_encoder(train(env, seed, TRAININGS[training]), data_of(seed))
        return {name: results[name] for name in ("moved", "recognized", "most_possible")}

    return {name: [shares(name, seed) for seed in SEEDS] for name in ENCODERS}


def measurements() -> Iterator[Measurement]:
    for env in PUBLISHED:
        for name in TRAININGS:
            for seed in (SEED,) if name == "anchored-cpq" else SEEDS:
                yield Measurement(f"methods/{env}-{name}-seed{seed}", measure, (env, name, seed))
    for env in PUBLISHED:
        yield Measurement(f"methods/{env}-encoder-test", probe, (env,))
