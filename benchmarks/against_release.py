"""This checkout beside the last release whose physics on a CPU was the C engine."""

import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from commands import check_out, timed_command
from records import ROOT, Row, ratio_row

RELEASE = "a41815d"


def joint_step(env: str, rounds: int) -> Iterator[Row]:
    """The joint step of `costa bench`, with the two in turns."""
    with tempfile.TemporaryDirectory() as folder:
        rates: dict[Path, list[float]] = {ROOT: [], check_out(RELEASE, Path(folder, "source")): []}
        for source in [*rates] * rounds:
            flags = ["--preset", "cpu", "--parts", "joint", "--out", folder]
            timed_command("bench", env, *flags, cache=Path(folder, "cache"), source=source)
            rows = json.loads(Path(folder, "bench.json").read_bytes())["rows"]
            rates[source].append(rows[-1]["per_second"])
    medians = map(statistics.median, rates.values())
    yield ratio_row(f"the joint step of {RELEASE}", env, "steps/s", *medians)
