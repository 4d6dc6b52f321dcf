"""Running `costa` as a user would."""

import os
import subprocess
import sys
import time
from typing import Any


def timed_command(*words: Any) -> dict[str, float]:
    """Its time without a compile cache, its peak memory, and the cores that it could use."""
    line, start = list(map(str, words)), time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "costa_jax", *line],
        stdout=sys.stderr,
        env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"costa {' '.join(line)} failed")
    return {
        "seconds": time.perf_counter() - start,
        "peak_gib": usage.ru_maxrss / 2**20,  # Linux counts it in KiB.
        "cores": len(os.sched_getaffinity(0)),
    }
