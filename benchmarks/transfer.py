"""Transfer to held-out tasks, against adaptation alone."""

import dataclasses
import json
from collections.abc import Iterator

from jobs import DATA, train
from records import WORK, Measurement, Row

import costa_jax
from costa_jax.envs_mjx.robots.cheetah import CHEETAH_MIXED, Mixed
from costa_jax.simulators.registry import FAMILIES

# A heavy cheetah with motors of half the strength, which is far outside the training tasks.
WEAK = Mixed(target=2.5, limit=2.5, mass=1.3, friction=1, gain=0.5)
TASKS = [
    (CHEETAH_MIXED.name, 5),
    ("ant-dir-safe", 3),
    (CHEETAH_MIXED.name, 3),
    (CHEETAH_MIXED.name, 4),
]


def measure(env: str, task: int) -> Row:
    held_out = [*CHEETAH_MIXED.held_out, WEAK]
    FAMILIES[CHEETAH_MIXED.name] = dataclasses.replace(CHEETAH_MIXED, held_out=held_out)
    folder = WORK / "transfer" / f"{env}-task{task}"
    results = costa_jax.transfer_online(train(env), task, folder, data=DATA)
    rounds = list(map(json.loads, (folder / "metrics.jsonl").read_text().splitlines()))
    return {name: x for name, x in results.items() if name != "run"} | {"rounds": rounds}


def measurements() -> Iterator[Measurement]:
    return (Measurement(f"transfer/{env}-task{task}", measure, (env, task)) for env, task in TASKS)
