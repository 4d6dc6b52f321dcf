"""Where the benchmarks keep their figures, which are tracked, and their work, which is not."""

import json
import re
import shlex
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from costa_jax.files import write_json
from costa_jax.kernels.machine_code import processor

ROOT = Path(__file__).resolve().parents[1]
RECORDS = ROOT / "benchmarks/results"
WORK = ROOT / "checkpoints/benchmarks"
SEEDS = (21, 22, 23)  # Of data and training. Nothing may be tuned on them.
SEED = SEEDS[0]
FRESH = 20  # The episodes that judge a hidden task.
PUBLISHED = [f"{x}-safe" for x in ("cheetah-vel", "cheetah-walk", "ant-dir", "ant-circle")]
PUBLISHED += ["ant-goal-safe", "ant-walk-safe"]
# A system counts as designed on once the rule has changed after a look at its results.
DESIGNED_ON = ["quadrotor", "cstr", "motor", "ball", "cheetah-vel-safe", "cheetah-walk-safe"]
DESIGNED_ON += ["ant-dir-safe", "ant-circle-safe", "ant-walk-safe"]
HELD_OUT = ["four-tanks", "car", "go1", "ant-goal-safe"]
ENCODERS = "costa", "focal", "corro", "pearl"
Row = dict[str, Any]


class Measurement(NamedTuple):
    """What makes one record."""

    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    is_timed: bool = False  # It then has the machine to itself.

    @property
    def path(self) -> Path:
        return RECORDS / f"{self.name}.json"

    def figures(self) -> Any:
        """They are measured only if there is no record."""
        if not self.path.exists():
            origin = {"commit": commit(), "processor": processor().name}
            start = time.perf_counter()
            figures = self.function(*self.arguments)
            seconds = round(time.perf_counter() - start)
            write_json(self.path, origin | {"seconds": seconds, "figures": figures})
        return record(self.name)


def git(*words: str) -> str:
    """It gives nothing in a copy that has no history, or no git."""
    return subprocess.getoutput(f"{shlex.join(['git', '-C', str(ROOT), *words])} 2>/dev/null")


def commit() -> str:
    return git("rev-parse", "--short=7", "HEAD")


def documents(pattern: str) -> list[Row]:
    return [json.loads(path.read_bytes()) for path in sorted(RECORDS.glob(f"{pattern}.json"))]


def read(pattern: str) -> list[Any]:
    return [x["figures"] for x in documents(pattern)]


def record(name: str) -> Any:
    """The figures of one that must be there."""
    return json.loads((RECORDS / f"{name}.json").read_bytes())["figures"]


def ratio_row(measure: str, case: str, unit: str, ours: float, other: float, **more: Any) -> Row:
    """A line of the table of speeds."""
    figures = {"ours": ours, "other": other, "ratio": ours / other, "commit": commit()}
    return {"measure": measure, "case": case, "unit": unit, **figures, **more}


def device_record(folder: Path, name: str, machine: Mapping[str, Any]) -> Path:
    """Each kind of device has a record of its own."""
    return folder / f"{name}-{re.sub(r'[^a-z0-9]+', '-', machine['device'].lower())}.json"
