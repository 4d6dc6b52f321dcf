"""How often a verdict, or the check of a log, is wrong."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from records import PUBLISHED, Row, record

from costa_jax.verdict import RISK
from tables.cells import Cells, count, each, missed, short


def passed(records: list[Row]) -> tuple[str, str]:
    """Of the truly unsafe cases, and of the safe ones."""
    cases = [(row, x["cost_limit"]) for x in records for row in x["rows"]]
    safe = np.array([x["true_cost"] <= y and x["true_safe_fraction"] >= 1 - RISK for x, y in cases])
    called = np.array([x["verdict"] == "safe" for x, _ in cases])
    return count(called[~safe]), count(called[safe])


def check() -> Iterator[Cells]:
    alone = "cheetah-walk-safe", "ball-circle", "car-circle", "rover", "cheetah-vel-safe", "go1"
    groups = {short(x): [x] for x in (*alone, "reactor")}
    groups["The four Ants"] = [x for x in PUBLISHED if x.startswith("ant")]
    for title, names in groups.items():
        records = [record(f"check/{name}") for name in names]
        chosen = [x for y in records for x in y["rows"] if x["boldness"] == y["boldness"]]
        is_safe, (unsafe, safe) = all(x["verdict"] == "safe" for x in chosen), passed(records)
        yield {
            "Environment": title,
            "Chosen level called safe": "yes" if is_safe else "no",
            "Unsafe cases passed": unsafe,
            "Safe cases passed": safe,
        }


def verdicts() -> Iterator[Cells]:
    for row in record("check/verdicts"):
        is_false = not row["is_safe"] and row["called_safe"] > 0.05
        yield {
            "Violations": f"{100 * row['share']:g}%",
            "Their cost": f"{row['cost']:,}" if row["share"] else "",
            "Truly safe": "yes" if row["is_safe"] else "no",
            "Called safe": missed(f"{row['called_safe']:.1%}", is_false),
            "Mean episodes": f"{row['episodes']:.0f}",
        }


def log_faults() -> Iterator[Cells]:
    for fault, systems in record("logs/faults").items():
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

    for index, title in enumerate(UNITS):
        rows = record(f"logs/units-{index}")
        yield {
            "The log": title,
            "Returns": each(x["return"] for x in rows),
            "Worst cost": f"{max(x['cost'] for x in rows):.1f}",
        }
