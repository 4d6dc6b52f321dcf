"""The sizes and figures of datasets."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from costa_jax.datasets.diagnosis import Survey
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.exchange import Paths, Reading, find_all_datasets
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.names import listed
from costa_jax.datasets.storage import Log
from costa_jax.errors import InputError
from costa_jax.files import PathLike

CostLimit = float | Mapping[str, float] | None


def describe_dataset(
    path: PathLike, *, cost_limit: CostLimit = None, **reading: Any
) -> dict[str, Any]:
    """Check a dataset and summarise it.

    Args:
        path: The dataset, in any format that `import_datasets` reads.
        cost_limit: The limit by which episodes count as safe, or a dictionary for several costs.
        **reading: How to read it, as in `import_datasets`.

    Returns:
        Its sizes, its episodes' figures and any `warnings`. A table of several tasks gives a list
        of those under `datasets`.
    """
    limit = given_limit(cost_limit)
    logs = Reading(**reading).tasks(path)
    return as_document(describe_logs(logs.items(), limit)[0])


def given_limit(cost_limit: CostLimit) -> Limit | None:
    return None if cost_limit is None else Limit.of(cost_limit)


def each_log(paths: Paths, reading: Reading) -> Iterator[tuple[str, Log]]:
    for path in find_all_datasets(paths):
        yield from reading.tasks(path).items()


def describe_logs(
    logs: Iterable[tuple[str, Log]], limit: Limit | None
) -> tuple[list[dict[str, Any]], Survey]:
    survey = Survey(limit)
    rows = []
    for name, log in logs:
        check_limit(name, log, limit)
        survey.add(name, log)
        rows.append(_describe(name, log, limit) | {"warnings": survey.faults_of(name)})
    return rows, survey


def as_document(rows: list[dict[str, Any]]) -> dict[str, Any]:
    return rows[0] if len(rows) == 1 else {"datasets": rows}


def check_limit(name: str, log: Log, limit: Limit | None) -> None:
    if limit is None or limit.names == log.cost_names:
        return
    if not log.cost_names:
        raise InputError(f"{name} has one cost; set --cost-limit, not --cost-limits")
    example = ",".join(f"{cost}=LIMIT" for cost in log.cost_names)
    raise InputError(f"{name} has the costs {listed(log.cost_names)}; set --cost-limits {example}")


def _describe(name: str, log: Log, limit: Limit | None) -> dict[str, Any]:
    steps = log.steps
    limit = limit and log.limited_by(limit)
    table = EpisodeTable.of(steps, limit)
    row = {
        "path": name,
        **table.summary(limit),
        **(limit.document() if limit else {"cost_limit": None}),
        "obs_size": steps.obs.shape[1],
        "action_size": steps.action.shape[1],
        "action_range": [float(steps.action.min()), float(steps.action.max())],
        **log.layout.document(),
        "repairs": log.provenance.get("repairs", []),
    }
    if log.cost_names:
        row["mean_costs"] = dict(zip(log.cost_names, table.costs.mean(0).tolist(), strict=True))
    return row
