"""Measure whatever has no record, and write the manual's tables again. It resumes.

Each measurement has a process and a core of its own. One that is timed runs alone, on all cores.
"""

import argparse
import importlib
import os
import queue
import shutil
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch

import pages
from commands import in_new_process
from records import ROOT, WORK, Measurement, git

BENCHMARKS = [
    *("main_job", "new_constraints", "methods", "rivals", "paper", "collection", "companions"),
    *("own_problems", "transfer", "levels", "verdicts", "log_faults", "log_units"),
    *("loading", "latency"),
]


def every_measurement() -> list[Measurement]:
    return [x for name in BENCHMARKS for x in importlib.import_module(name).measurements()]


def _on_cores(measurement: Measurement, cores: set[int]) -> None:
    os.sched_setaffinity(0, cores)
    measurement.figures()


def measure_all(measurements: list[Measurement]) -> list[str]:
    """Returns the names of those that failed, which cost the others nothing."""
    cores, failed = os.sched_getaffinity(0), []
    free: queue.Queue[int] = queue.Queue()
    for core in cores:
        free.put(core)

    def measure(measurement: Measurement) -> None:
        core = free.get()
        print(f"Measuring {measurement.name}.", flush=True)
        try:
            in_new_process(_on_cores, measurement, cores if measurement.is_timed else {core})
        except Exception:
            traceback.print_exc()
            failed.append(measurement.name)
        free.put(core)

    with ThreadPoolExecutor(len(cores)) as pool:
        list(pool.map(measure, [x for x in measurements if not x.is_timed]))
    list(map(measure, [x for x in measurements if x.is_timed]))
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="names, as in 'main-job/ant*'")
    parser.add_argument("--list", action="store_true", help="only name those that lack a record")
    parser.add_argument("--anew", action="store_true", help="delete their records, and all runs")
    arguments = parser.parse_args()
    every = every_measurement()
    chosen: dict[str, Measurement] = {}
    for pattern in arguments.patterns:
        if not (matches := {x.name: x for x in every if fnmatch(x.name, pattern)}):
            parser.error(f"no measurement is named {pattern}")
        chosen |= matches
    missing = [x for x in chosen.values() if arguments.anew or not x.path.exists()]
    if arguments.list:
        print(*(x.name for x in missing), sep="\n")
        return
    if git("status", "--porcelain", "costa_jax", "examples"):
        parser.error("a record names its commit, so commit your changes first")
    if arguments.anew:
        shutil.rmtree(WORK, ignore_errors=True)
        for measurement in missing:
            measurement.path.unlink(missing_ok=True)
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(WORK / "cache"))
    old_python = ROOT / ".venv/safety-gymnasium/bin/python"
    os.environ.setdefault("SAFETY_GYMNASIUM_PYTHON", str(old_python))
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if failed := measure_all(missing):
        sys.exit(f"failed: {', '.join(failed)}")
    try:
        pages.write()
    except FileNotFoundError as error:
        sys.exit(f"The records are saved, but the pages need {error.filename} too.")


if __name__ == "__main__":
    main()
