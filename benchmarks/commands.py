"""Running `costa` as a user would."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from records import ROOT


def in_new_process(function: Callable[..., Any], *inputs: Any) -> Any:
    """An accelerator may serve one process at a time, so a parent never touches it."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *inputs).result()


def check_out(commit: str, folder: Path) -> Path:
    """That commit's package, for `timed_command` to run."""
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit, "costa_jax"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def timed_command(*words: Any, cache: Path | None = None, source: Path = ROOT) -> dict[str, float]:
    """Its time, by default with no compile cache, its peak memory, and the cores it could use."""
    variables = {"JAX_ENABLE_COMPILATION_CACHE": str(cache is not None)}
    variables["PYTHONPATH"] = os.pathsep.join([str(source), *sys.path[1:]])
    if cache:
        variables["JAX_COMPILATION_CACHE_DIR"] = str(cache)
    line = list(map(str, words))
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "costa_jax", *line],
        stdout=sys.stderr,
        env=os.environ | variables,
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"costa {' '.join(line)} failed")
    return {
        "seconds": time.perf_counter() - start,
        "processor_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gib": usage.ru_maxrss / 2**20,  # Linux counts it in KiB.
        "cores": len(os.sched_getaffinity(0)),
    }
