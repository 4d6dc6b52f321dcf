"""What `costa run` gives without a flag. Each seed collects, trains and adapts anew."""

from collections.abc import Iterator

from drivers import DRIVERS
from jobs import close_simulator, task_rows, train
from records import PUBLISHED, SEEDS, Measurement, Row

import costa_jax


def measure(name: str, seed: int) -> list[Row]:
    results = costa_jax.adapt_online(train(name, seed))
    close_simulator(name)
    return task_rows(results)


def measurements() -> Iterator[Measurement]:
    for seed in SEEDS:
        for name in (*PUBLISHED, "go1", *DRIVERS):
            yield Measurement(f"main-job/{name}-seed{seed}", measure, (name, seed))
