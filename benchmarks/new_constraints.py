"""The `infer` rule on hidden tasks of thirteen systems, with default settings."""

from collections.abc import Iterator

import hidden_plants
import hidden_robots
import online_learners
from jobs import train
from plants import PLANTS
from records import DESIGNED_ON, HELD_OUT, Measurement, Row


def measure(name: str) -> list[Row]:
    run = train(name)
    if name in PLANTS:
        tasks = list(enumerate(hidden_plants.hidden_tasks(name)))
        rows = [hidden_plants.measure(run, task, number) for number, task in tasks]
        stepped = tasks[4::4]
    else:
        rows = hidden_robots.measure(run)
        stepped = list(enumerate(hidden_robots.stepped_tasks(name)))
    # A training task's reference is the best tenth of its safe logs.
    for row, logs in zip(rows, run.datasets, strict=False):
        row["reference"] = round(logs["safe_top_return"], 1)
    return rows + [hidden_plants.hand_over(run, task, number) for number, task in stepped]


def measurements() -> Iterator[Measurement]:
    for name in DESIGNED_ON + HELD_OUT:
        if name in PLANTS:
            yield hidden_plants.references(name)
        else:
            yield Measurement(f"new-constraints/{name}-told", online_learners.references, (name,))
        yield Measurement(f"new-constraints/{name}", measure, (name,))
