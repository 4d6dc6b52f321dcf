"""Time an adapter's step, which is `act` and `observe`, in the package and as exported.

The robot is a stand-in that answers at once, with random observations. The time of the networks
does not depend on what they are shown. In every other adaptation, all steps cost until it steers.
"""

import os
import runpy
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jobs import train
from records import Measurement, Row

import costa_jax

HORIZON = 300
PERCENTILES = {"median": 50, "99th percentile": 99, "worst": 100}


def time_steps(make: Callable[[], Any], obs_size: int, one: Any, adaptations: int) -> Any:
    """Milliseconds by kind of step, over whole adaptations and five episodes after each."""
    rng = np.random.default_rng(0)
    seconds = defaultdict(list)

    def episode(adapter: Any, is_new: bool) -> None:
        observations = rng.normal(size=(HORIZON + 1, obs_size))
        adapting = not adapter.settled
        steers = adapter.steers
        cost = one * (is_new and not steers)
        for step in range(1, HORIZON + 1):
            start = time.perf_counter()
            adapter.act(observations[step - 1])
            stop = adapter.observe(observations[step], 1.0, cost, ended=step == HORIZON)
            spent = time.perf_counter() - start
            kind = "ends an attempt" if stop else "while adapting"
            seconds[(kind if adapting else "once done") + ", steering" * steers].append(spent)
            if stop:
                break

    for index in range(adaptations):
        adapter = make()
        while not adapter.settled:
            episode(adapter, index % 2 == 1)
        for _ in range(5):
            episode(adapter, False)
    return {
        kind: {"steps": len(x)}
        | {name: 1e3 * np.percentile(x, rank) for name, rank in PERCENTILES.items()}
        for kind, x in seconds.items()
    }


def measure(env: str) -> Row:
    """On one core, with one adaptation that keeps a context and one that plans."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    run = train(env)
    task = run.trainer.problem.obs_size, np.ones(run.limit.shape), 2
    with tempfile.TemporaryDirectory() as folder:
        costa_jax.export_run(run, folder, basis="none", force_unsafe=True)
        exported = runpy.run_path(f"{folder}/costa_adapter.py")["Adapter"]
        return {
            "exported": time_steps(lambda: exported(folder), *task),
            "package": time_steps(lambda: costa_jax.Adapter(run), *task),
        }


def measurements() -> Iterator[Measurement]:
    yield Measurement("latency", measure, ("ant-dir-safe",), is_timed=True)
