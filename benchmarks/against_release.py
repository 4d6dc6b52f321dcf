"""This checkout beside the last release whose physics on a CPU was the C engine."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from commands import check_out, timed_command
from records import RECORDS, ROOT, Row, ratio_row

RELEASE = "a41815d"


def job(env: str, warm: bool) -> Iterator[Row]:
    """`costa run` from no data. `whole_job.py` measures each side unless it has a record."""
    jobs = []
    for suffix, flags in {"": [], f"-{RELEASE}": ["--commit", RELEASE]}.items():
        script = [sys.executable, str(ROOT / "benchmarks/whole_job.py"), env]
        subprocess.run([*script, *flags, *["--warm"] * warm], stdout=sys.stderr, check=True)
        record = RECORDS / f"job-cpu-auto-seed0{suffix}-cpu.json"
        jobs.append(json.loads(record.read_bytes())["jobs"][env])
    for caches, timing in {"empty": "timing", "warm": "warm_timing"}.items():
        if timing in jobs[0]:
            seconds = (each[timing]["seconds"] for each in jobs)
            yield ratio_row(f"the job of {RELEASE}, {caches} caches", env, "s", *seconds)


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
