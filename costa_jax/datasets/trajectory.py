"""From any open file to its tasks' transitions: read, put in order, mended and checked."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from costa_jax.datasets import repairs
from costa_jax.datasets.expected import LABELS, Expected
from costa_jax.datasets.faults import find_faults
from costa_jax.datasets.fields import Source
from costa_jax.datasets.functions import Functions
from costa_jax.datasets.names import fold
from costa_jax.datasets.order import put_in_order, split_tasks
from costa_jax.datasets.rows import Rows, read_rows
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError

WAY_OUT = "if the log is sound, import it with --trust-rows"


def read_tasks(
    source: Source, expected: Expected, functions: Functions | None = None
) -> Iterator[tuple[str, Transition, dict[str, Any]]]:
    """Each task's name, which is empty for a file's only one, its steps and their provenance."""
    tasks = split_tasks(read_rows(source, expected))
    if functions and len(functions.tasks) > 1 < len(tasks):
        raise InputError(
            f"it has {len(tasks)} tasks, and TASKS in {functions.path} makes tasks of one log; "
            "give --task-column none"
        )
    for name, rows in tasks.items():
        steps, provenance = _trajectory(rows, expected)
        if functions is None:
            yield name, steps, provenance
            continue
        for task, labelled, more in functions.label(rows, steps, expected):
            yield name or task, labelled, provenance | more


def _trajectory(rows: Rows, expected: Expected) -> tuple[Transition, dict[str, Any]]:
    source = rows.source
    provenance = {x: value for x, value in source.provenance.items() if x != "cost_names"}
    is_vouched_for = source.is_ours and provenance.keys() & {"collect", "rows"}
    checks = expected.checks_rows and not is_vouched_for
    mends = checks and not source.is_ours
    put_in_order(rows, by_time=checks or "time" in expected.columns)
    if mends:
        repairs.drop_repeats(rows)
        repairs.untangle(rows)
    repairs.cut_between_recordings(rows, expected.horizon)
    if mends:
        repairs.undo_autoreset(rows)
    repairs.settle_done(rows)
    terminated, truncated = rows.ends(expected.horizon)
    ends = terminated | truncated
    if checks:
        provenance["rows"] = "checked"
        for fault in find_faults(rows, terminated, ends):
            if fault.is_sure and not source.is_ours:
                raise InputError(f"{fault.message}; {WAY_OUT}")
            provenance["warnings"] = [*provenance.get("warnings", ()), fault.message]

    arrays = rows.arrays
    labels = (arrays[x] if x in arrays else np.zeros(len(rows), np.float32) for x in LABELS)
    # Where an episode's final observation was not logged, its last one stands in.
    following = (
        rows["next_obs"] if "next_obs" in rows else rows["obs"][np.arange(len(rows)) + ~ends]
    )
    steps = Transition._make(
        [rows["obs"], rows["action"], *labels, following, terminated, truncated]
    )
    provenance |= rows.layout.document() | {"cost_names": rows.cost_names}
    if rows.repairs:
        provenance["repairs"] = rows.repairs
    if rows.layout.obs_names and not source.is_ours:
        columns = {name: source.fields[name].parts for name in ("obs", "action")}
        if "cost" in source.fields and source.fields["cost"].parts:
            columns["cost"] = sorted(source.fields["cost"].parts, key=fold)
        provenance["columns"] = columns
    return steps, provenance
