"""Time an adapter's step, which is `act` and `observe`, in the package and as exported.

The robot is a stand-in that answers at once, with random observations. The time of the networks
does not depend on what they are shown. In every other adaptation, all steps cost until it steers.
"""

import argparse
import os
import runpy
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from records import RECORDS, device_record

import costa_jax
from costa_jax.bench.suite import describe_machine
from costa_jax.files import write_json
from costa_jax.report.tables import print_markdown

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a trained run's folder")
    parser.add_argument("--adaptations", type=int, default=4)
    parser.add_argument("--out", type=Path, default=RECORDS)
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    run = costa_jax.load_run(arguments.run)
    task = run.trainer.problem.obs_size, np.ones(run.limit.shape), arguments.adaptations
    with tempfile.TemporaryDirectory() as folder:
        costa_jax.export_run(run, folder, basis="none", force_unsafe=True)
        exported = runpy.run_path(f"{folder}/costa_adapter.py")["Adapter"]
        milliseconds = {
            "exported": time_steps(lambda: exported(folder), *task),
            "package": time_steps(lambda: costa_jax.Adapter(run), *task),
        }
    machine = describe_machine() | {"onnxruntime": metadata.version("onnxruntime")}
    about = {"env": run.config.env, "preset": run.config.preset, "milliseconds": milliseconds}
    write_json(device_record(arguments.out, "latency", machine), machine | about)
    print_markdown(
        {"Adapter": adapter, "Step": kind, "Steps": str(figures["steps"])}
        | {f"{name.capitalize()}, ms": f"{figures[name]:.2f}" for name in PERCENTILES}
        for adapter, kinds in milliseconds.items()
        for kind, figures in kinds.items()
    )


if __name__ == "__main__":
    main()
