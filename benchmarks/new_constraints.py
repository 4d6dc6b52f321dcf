"""The `infer` rule on hidden tasks of thirteen systems, with default settings.

A plant's tasks are recorded one by one, and a robot's together. Whatever has a record is skipped.
"""

import argparse
import functools
import json

import hidden_robots
import operators
import told_robots
from hidden_plants import Record, hand_over, hidden_tasks, measure
from jobs import prepare
from pages import DESIGNED_ON, HELD_OUT, hidden_summary
from plants import PLANTS
from records import DATA, RECORDS, WORK, recorded

import costa_jax
from costa_jax.files import write_json
from costa_jax.report.tables import print_markdown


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default, all of {DESIGNED_ON + HELD_OUT}")
    names = parser.parse_args().names or DESIGNED_ON + HELD_OUT
    for name in names:
        record(name)
        if name not in PLANTS:
            recorded(f"new-constraints/{name}-told", told_robots.measure, name)
    print_markdown(hidden_summary(name, [name]) for name in names)


if __name__ == "__main__":
    main()
