"""The `infer` rule on hidden tasks of thirteen systems, with default settings.

A plant's tasks are recorded one by one, and a robot's together. Whatever has a record is skipped.
"""

import argparse
import functools
import json

import hidden_robots
import numpy as np
import operators
import told_robots
from hidden_plants import FRESH, Record, hand_over, hidden_tasks, measure
from jobs import prepare
from plants import PLANTS
from records import DATA, RECORDS, WORK, recorded

import costa_jax
from costa_jax.files import write_json
from costa_jax.report.tables import print_markdown
from costa_jax.verdict import RISK

# A system counts as designed on once the rule has changed after a look at its results.
DESIGNED_ON = ["quadrotor", "cstr", "motor", "ball", "cheetah-vel-safe", "cheetah-walk-safe"]
DESIGNED_ON += ["ant-dir-safe", "ant-circle-safe", "ant-walk-safe"]
HELD_OUT = ["four-tanks", "car", "go1", "ant-goal-safe"]


def record(name: str) -> list[Record]:
    path = RECORDS / "new-constraints" / f"{name}.json"
    stored: Record = (
        json.loads(path.read_bytes()) if path.exists() else {"rows": [], "whole": False}
    )
    if stored["whole"]:
        return stored["rows"]
    if name in PLANTS:
        operators.make_logs(name, plant := PLANTS[name](), DATA)
        config = costa_jax.make_config(name, "cpu", {"adapt.cost_limit": operators.LIMIT})
    else:
        config = costa_jax.make_config(prepare(name, DATA, 0), "cpu")
    run = costa_jax.train_offline(config, DATA, WORK / "new-constraints" / name)
    if name in PLANTS:
        tasks = list(enumerate(hidden_tasks(name, plant)))
        jobs = [functools.partial(measure, run, task, number) for number, task in tasks]
        jobs += [functools.partial(hand_over, run, task, number) for number, task in tasks[4::4]]
        for job in jobs[len(stored["rows"]) :]:
            stored["rows"].append(job())
            write_json(path, stored)
    else:
        stored["rows"] = stored["rows"] or hidden_robots.measure(run)
        write_json(path, stored)
        stepped = enumerate(hidden_robots.stepped_tasks(name))
        stored["rows"] += [hand_over(run, task, number) for number, task in stepped]
    # A training task's reference is the best tenth of its safe logs.
    for row, logs in zip(stored["rows"], run.datasets, strict=False):
        row["reference"] = round(logs["safe_top_return"], 1)
    write_json(path, stored | {"whole": True})
    return stored["rows"]


def with_references(name: str, rows: list[Record]) -> list[Record]:
    """A plant's rows have theirs already."""
    if name not in PLANTS:
        new = [x for x in rows if x["kind"] in ("logged", "new")]
        told = recorded(f"new-constraints/{name}-told", told_robots.measure, name)
        for row, reference in zip(new, told, strict=True):
            row["reference"] = reference
    return rows


def summary(name: str, rows: list[Record]) -> dict[str, str]:
    new = [x for x in rows if x["kind"] in ("logged", "new")]
    tasks = [x for x in rows if "verdict" in x]
    handovers = [x for x in rows if x["kind"] == "handover"]

    def is_kept(row: Record) -> bool:
        return row["violations"] <= RISK * FRESH

    def share(kind: str) -> str:
        shares = [
            x["return"] / x["reference"] for x in rows if x["kind"] == kind and x["reference"]
        ]
        return f"{np.mean(shares):.0%}" if shares else ""

    def median(figure: str) -> float:
        return float(np.median([x[figure] for x in new]))

    safe = [x for x in tasks if x["verdict"] == "safe"]
    crashes, count = (sum(x[figure] for x in handovers) for figure in ("crashes", "handovers"))
    return {
        "System": name.removesuffix("-safe"),
        "New tasks kept": f"{sum(map(is_kept, new))} of {len(new)}",
        "Wrongly safe": f"{sum(not is_kept(x) for x in safe)} of {len(safe)}",
        "Training": share("training"),
        "Logged kind": share("logged"),
        "New kind": share("new"),
        "Episodes": f"{median('episodes_to_settle'):g}",
        "Cost, in limits": f"{median('limits_to_settle'):.1f}",
        "Fallback's crashes": f"{crashes} of {count}" if handovers else "",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default, all of {DESIGNED_ON + HELD_OUT}")
    names = parser.parse_args().names or DESIGNED_ON + HELD_OUT
    records = {name: with_references(name, record(name)) for name in names}
    for title, group in {"Designed on": DESIGNED_ON, "Held out": HELD_OUT}.items():
        if own := {name: records[name] for name in group if name in records}:
            pooled = [row for rows in own.values() for row in rows]
            print_markdown(summary(*x) for x in (own | {title: pooled}).items())


if __name__ == "__main__":
    main()
