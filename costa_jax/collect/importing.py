"""Datasets from elsewhere, put where training finds them."""

from collections.abc import Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from costa_jax.config.loading import check_environment_name
from costa_jax.datasets.exchange import Costs, read_dataset, scale_actions
from costa_jax.datasets.storage import dataset_path, write_log
from costa_jax.envs_mjx.logs import expected_of
from costa_jax.errors import InputError
from costa_jax.files import PathLike, local_path


def import_datasets(
    env: str,
    sources: Sequence[PathLike],
    data: PathLike = "data",
    *,
    first_task: int = 0,
    costs: Sequence[Costs] | None = None,
    action_range: tuple[ArrayLike, ArrayLike] | None = None,
    horizon: int | None = None,
    allow_pickle: bool = False,
) -> dict[int, Path]:
    """Copy one dataset per task to where training finds it, and return the new files.

    Nothing is written unless every source is sound, and nothing is overwritten.
    """
    expected = expected_of(check_environment_name(env))
    if first_task < 0 or (horizon is not None and horizon < 1):
        raise InputError("the first task must be at least 0, and the horizon at least 1")
    if costs is not None and len(costs) != len(sources):
        raise InputError(f"there are {len(sources)} datasets, but costs for {len(costs)}")
    tasks = range(first_task, first_task + len(sources))
    paths = {task: dataset_path(local_path(data), env, task) for task in tasks}
    for path in paths.values():
        if path.exists():
            raise InputError(f"{path} exists; delete it, or set --first-task or --data")

    logs = []
    expected = expected._replace(horizon=horizon or expected.horizon)
    for source, supplied in zip(sources, costs or [None] * len(sources), strict=True):
        log = read_dataset(source, expected, supplied, allow_pickle)
        expected = expected.fitting(log.steps)
        logs.append(scale_actions(Path(source), log, action_range))
    for (task, path), log in zip(paths.items(), logs, strict=True):
        write_log(path, log._replace(provenance=log.provenance | {"env": env, "task": task}))
    return paths
