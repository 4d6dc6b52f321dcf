"""Where the benchmarks keep their figures, which are tracked, and their work, which is not."""

from pathlib import Path

RECORDS = Path(__file__).parent / "results"
WORK = Path(__file__).parents[1] / "checkpoints" / "benchmarks"
DATA = WORK / "data"
