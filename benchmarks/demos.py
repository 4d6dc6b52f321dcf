"""Time each companion's demo, keep its picture for the docs, and print its table."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

from commands import timed_command
from records import WORK, recorded

from costa_jax.companions.suites import COMPANIONS
from costa_jax.report.tables import print_demo

DOCS = Path(__file__).parents[1] / "docs"


def measure(companion: str) -> dict[str, Any]:
    folder = WORK / companion / "demo"
    shutil.rmtree(folder, ignore_errors=True)
    timing = timed_command(companion, "demo", "--out", folder)
    shutil.copy(folder / "demo.png", DOCS / f"{companion}.png")
    return json.loads((folder / "results.json").read_bytes()) | {"timing": timing}


if __name__ == "__main__":
    for name in sys.argv[1:] or COMPANIONS:
        record = recorded(f"{name}-demo", measure, name)
        print_demo(record)
        print("{seconds:.0f} s on {cores} cores, {peak_gib:.1f} GiB".format(**record["timing"]))
