"""Where the benchmarks keep their figures, which are tracked, and their work, which is not."""

import argparse
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from costa_jax.files import write_json
from costa_jax.report.tables import format_range, print_markdown

RECORDS = Path(__file__).parent / "results"
WORK = Path(__file__).parents[1] / "checkpoints" / "benchmarks"
DATA = WORK / "data"
# Datasets on which no setting was tuned.
FRESH = WORK / "fresh"
FRESH_SEED = 11
Row = dict[str, Any]


def ratio_row(measure: str, case: str, unit: str, ours: float, other: float, **more: Any) -> Row:
    """A line of the table of speeds."""
    figures = {"ours": ours, "other": other, "ratio": ours / other}
    return {"measure": measure, "case": case, "unit": unit, **figures, **more}


def recorded(name: str, measure: Callable[..., Any], *arguments: Any) -> Any:
    """A record, which is measured only if it is not there."""
    path = RECORDS / f"{name}.json"
    if not path.exists():
        write_json(path, measure(*arguments))
    return json.loads(path.read_bytes())


def device_record(folder: Path, name: str, machine: Mapping[str, Any]) -> Path:
    """Each kind of device has a record of its own."""
    return folder / f"{name}-{re.sub(r'[^a-z0-9]+', '-', machine['device'].lower())}.json"


def print_ranges(groups: Mapping[str, Sequence[Mapping[str, float]]]) -> None:
    """A row for each group, with each figure's mean and range."""
    print_markdown(
        {"": name} | {figure: format_range([x[figure] for x in group]) for figure in group[0]}
        for name, group in groups.items()
    )


def run_parts(description: str | None, *parts: Callable[[], None]) -> None:
    """Run the functions that the command line names, or else all."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--parts", nargs="+", choices=by_name, default=by_name)
    for name in parser.parse_args().parts:
        by_name[name]()
