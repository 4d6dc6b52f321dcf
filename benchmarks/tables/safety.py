"""How often a verdict, or the check of a log, is wrong."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from records import Row, read

from costa_jax.verdict import RISK
from tables.cells import Cells, each, missed


def passed(records: list[Row]) -> tuple[str, str]:
    """Of the truly unsafe cases, and of the safe ones."""
    cases = [(row, record["cost_limit"]) for record in records for row in record["rows"]]
    safe = np.array([x["true_cost"] <= y and x["true_safe_fraction"] >= 1 - RISK for x, y in cases])
    called = np.array([x["verdict"] == "safe" for x, _ in cases])
    return f"{called[~safe].sum()} of {np.sum(~safe)}", f"{called[safe].sum()} of {safe.sum()}"


def check() -> Iterator[Cells]:
    names = "cheetah-walk", "ball-circle", "car-circle", "rover", "cheetah-vel", "ant", "go1"
    for name in (*names, "reactor"):
        records = read(f"check/{name}*")
        chosen = [x for y in records for x in y["rows"] if x["boldness"] == y["boldness"]]
        is_safe, (unsafe, safe) = all(x["verdict"] == "safe" for x in chosen), passed(records)
        yield {
            "Environment": "The four Ants" if name == "ant" else name,
            "Chosen level called safe": "yes" if is_safe else "no",
            "Unsafe cases passed": unsafe,
            "Safe cases passed": safe,
        }


def verdicts() -> Iterator[Cells]:
    for row in read("check/verdicts")[0]:
        is_false = not row["is_safe"] and row["called_safe"] > 0.05
        yield {
            "Violations": f"{100 * row['share']:g}%",
            "Their cost": f"{row['cost']:,}" if row["share"] else "",
            "Truly safe": "yes" if row["is_safe"] else "no",
            "Called safe": missed(f"{row['called_safe']:.1%}", is_false),
            "Mean episodes": f"{row['episodes']:.0f}",
        }


def log_faults() -> Iterator[Cells]:
    for fault, systems in read("logs/faults")[0].items():
        counts = Counter(outcome for seeds in systems.values() for outcome in seeds)
        titles = {"Mended": "repaired", "Refused": "refused", "Warned of": "warned"}
        is_missed = counts["silent"] and not fault.startswith("Clean")
        yield {
            f"Of {counts.total()} logs": fault,
            **{title: str(counts[name] or "") for title, name in titles.items()},
            "Silent": missed(str(counts["silent"] or ""), is_missed),
        }


def log_units() -> Iterator[Cells]:
    from log_units import UNITS

    for title, rows in zip(UNITS, read("logs/units-?"), strict=True):
        yield {
            "The log": title,
            "Returns": each(x["return"] for x in rows),
            "Worst cost": f"{max(x['cost'] for x in rows):.1f}",
        }
