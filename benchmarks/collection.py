"""How good the logs are: an Ant's with and without a lead, and a cheetah's by each collector."""

from collections.abc import Iterator
from pathlib import Path

from jobs import DATA, prepare
from records import PUBLISHED, SEED, WORK, Measurement, Row

import costa_jax
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.simulators.logs import read_logs, training_files

LED = {"collect.lead_share": 0.85, "collect.steps": 1_300_000}
UNLED = {"collect.lead_share": 0, "collect.steps": 2_600_000}
ALGOS = "ppo_lagrangian", "cpo", "trpo_lagrangian"


def episodes_in(data: Path, env: str) -> list[EpisodeTable]:
    return [EpisodeTable.of(log.steps) for log in read_logs(training_files(data, env), env)]


def collect(env: str, label: str, settings: Row) -> list[EpisodeTable]:
    data = WORK / "collection" / label
    costa_jax.collect_datasets(costa_jax.make_config(env, "cpu", {"seed": SEED, **settings}), data)
    return episodes_in(data, env)


def measure_lead(env: str) -> dict[str, list[Row]]:
    """One side is the main job's data."""
    is_led = costa_jax.make_config(env, "cpu").collect.lead_share > 0
    usual, other = episodes_in(DATA, prepare(env)), collect(env, "lead", UNLED if is_led else LED)
    sides = {"led": usual, "unled": other} if is_led else {"led": other, "unled": usual}
    limit = costa_jax.make_env(env).spec.limit
    return {name: [x.summary(limit) for x in tasks] for name, tasks in sides.items()}


def measure_collector(env: str, algo: str) -> list[Row]:
    """Means over the last tenth of the stored episodes, exploration noise included."""
    return [
        {"return": x.returns[(last := -len(x.costs) // 10) :].mean(), "cost": x.costs[last:].mean()}
        for x in collect(env, algo, {"collect.algo": algo})
    ]


def measurements() -> Iterator[Measurement]:
    for env in PUBLISHED:
        if env.startswith("ant"):
            yield Measurement(f"collection/lead-{env}", measure_lead, (env,))
        else:
            for algo in ALGOS:
                yield Measurement(f"collection/{env}-{algo}", measure_collector, (env, algo))
