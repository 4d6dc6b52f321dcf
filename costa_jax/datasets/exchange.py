"""Finding, reading, describing and exporting datasets in any format that we read."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from costa_jax.config.settings import SETTINGS
from costa_jax.datasets.dsrl import read_hdf5, write_hdf5
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.fields import Expected, Field
from costa_jax.datasets.minari import find_minari, read_minari, write_minari
from costa_jax.datasets.storage import FILE_NAME, Log, blaming, read_log, write_log
from costa_jax.datasets.trajectories import read_trajectories
from costa_jax.errors import InputError
from costa_jax.files import PathLike, local_path
from costa_jax.progress import notify

Costs = PathLike | np.ndarray | None  # One per row, or the .npy file of those.
Paths = PathLike | Sequence[PathLike]
_FORMATS = {".npz": "npz", ".hdf5": "hdf5", ".h5": "hdf5"}
_WRITERS = {"npz": write_log, "hdf5": write_hdf5, "minari": write_minari}


def find_datasets(path: PathLike) -> list[Path]:
    """The dataset at a path, or those of ours in a folder."""
    path = local_path(path)
    if not path.is_dir() or find_minari(path):
        return [path]
    if found := sorted([*path.glob(FILE_NAME), *path.glob(f"*/{FILE_NAME}")]):
        return found
    raise InputError(f"{path} holds no {FILE_NAME} and is not a Minari dataset")


def find_all_datasets(paths: Paths) -> list[Path]:
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    found = [dataset for path in paths for dataset in find_datasets(path)]
    for path in found:
        if not path.exists():
            raise InputError(f"{path} does not exist")
    return found


def read_dataset(
    path: PathLike, expected: Expected = Expected(), costs: Costs = None, allow_pickle: bool = False
) -> Log:
    path, *others = find_all_datasets(path)
    if others:
        raise InputError(f"{path.parent.parent} holds {1 + len(others)} datasets; give one")
    supplied = None if costs is None else _cost_field(costs)
    if folder := find_minari(path):
        return read_minari(folder, expected, supplied)
    match _FORMATS.get(path.suffix.lower()):
        case "npz":
            return read_log(path, expected, supplied, allow_pickle)
        case "hdf5":
            return read_hdf5(path, expected, supplied)
    if path.suffix.lower() == ".npy":
        return read_trajectories(path, expected, supplied, allow_pickle)
    suffixes = ", ".join([*_FORMATS, ".npy"])
    raise InputError(f"{path} is not a Minari dataset, and does not end in {suffixes}")


def describe_dataset(
    path: PathLike,
    *,
    cost_limit: float | None = None,
    costs: Costs = None,
    allow_pickle: bool = False,
) -> dict[str, Any]:
    """Check a dataset, and give its sizes and its episodes' figures."""
    SETTINGS["adapt.cost_limit"].check(cost_limit)
    steps = read_dataset(path, costs=costs, allow_pickle=allow_pickle).steps
    return {
        "path": os.fspath(path),
        **EpisodeTable.of(steps).summary(cost_limit),
        "cost_limit": cost_limit,
        "obs_size": steps.obs.shape[1],
        "action_size": steps.action.shape[1],
        "action_range": [float(steps.action.min()), float(steps.action.max())],
    }


def export_dataset(
    source: PathLike,
    out: PathLike,
    *,
    format: str | None = None,
    costs: Costs = None,
    allow_pickle: bool = False,
) -> None:
    """Write a dataset as `npz`, DSRL's `hdf5` or `minari`. By default `out`'s suffix decides."""
    out = local_path(out)
    format = format or _FORMATS.get(out.suffix.lower())
    if format not in _WRITERS:
        raise InputError(f"end {out} in .npz or .hdf5, or set --format to {', '.join(_WRITERS)}")
    if out.exists():
        raise InputError(f"{out} exists; delete it, or choose another name")
    log = read_dataset(source, costs=costs, allow_pickle=allow_pickle)
    _WRITERS[format](out, log)


def _cost_field(costs: PathLike | np.ndarray) -> Field:
    if isinstance(costs, np.ndarray):
        return Field.of("the supplied costs", costs)
    with blaming(Path(costs), ".npy file"):
        return Field.of(os.fspath(costs), np.lib.format.open_memmap(costs, "r"))


def to_unit_range(action: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return ((2 * action - (high + low)) / (high - low)).astype(np.float32)


def scale_actions(source: Path, log: Log, bounds: tuple[ArrayLike, ArrayLike] | None = None) -> Log:
    """Policies act in [-1, 1], so the given range, or else the declared one, is mapped to that."""
    provenance = dict(log.provenance)
    action = log.steps.action
    declared = provenance.pop("declared_actions", (-1, 1))
    low, high = (np.asarray(x, float) for x in (declared if bounds is None else bounds))
    if not np.all(np.isfinite(high - low) & (low < high)):
        raise InputError(f"{source}: the action range {low} to {high} must be finite and rise")
    if np.any(low != -1) or np.any(high != 1):
        action = to_unit_range(action, low, high)
        provenance["action_range"] = [low.tolist(), high.tolist()]
        notify(f"{source}: actions from {low} to {high} are now -1 to 1; scale a policy's back.")
    if not log.algo and (outside := np.mean(np.abs(action) > 1 + 1e-6)):
        notify(
            f"Warning: {outside:.1%} of the actions in {source} lie outside their range, and "
            "training clips them. If the robot did not, import them with --action-range."
        )
    return Log(log.steps._replace(action=action), provenance)
