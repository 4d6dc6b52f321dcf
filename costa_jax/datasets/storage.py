"""Reading, checking and writing `offline_buffer.npz`."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from costa_jax.datasets.transition import Transition
from costa_jax.envs_mjx.spec import EnvSpec
from costa_jax.errors import InputError
from costa_jax.files import atomic_write

FORMAT_VERSION = 1
_NUMBERS = ("obs", "action", "reward", "cost", "next_obs")
_FLAGS = ("terminal", "terminated", "truncated")
_UNREADABLE = (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error)


class Log(NamedTuple):
    """One task's transitions in order, as NumPy arrays. The last row ends an episode."""

    steps: Transition
    provenance: dict[str, Any]

    @property
    def algo(self) -> str | None:
        """The collector, if the log is ours."""
        return self.provenance.get("collect", {}).get("algo")


def dataset_path(data: Path, env: str, task: int) -> Path:
    return data / f"{env}_{task}" / "offline_buffer.npz"


def training_files(data: Path, spec: EnvSpec) -> list[Path]:
    return [dataset_path(data, spec.name, task) for task in spec.training_tasks]


def write_log(path: Path, log: Log) -> None:
    arrays = {**log.steps._asdict(), "terminal": log.steps.done}
    with atomic_write(path) as file:
        np.savez(
            file, format_version=FORMAT_VERSION, provenance=json.dumps(log.provenance), **arrays
        )


def read_log(path: Path, spec: EnvSpec) -> Log:
    """Read our files and the original's, which lack `terminated` and `truncated`."""
    if not path.is_file():
        raise InputError(f"no dataset at {path}; run `costa collect {spec.name}` or set --data")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return _parse(archive, spec)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except _UNREADABLE as error:
        raise InputError(f"{path} is not a readable .npz file ({error}); replace it") from error


def _parse(archive: Mapping[str, np.ndarray], spec: EnvSpec) -> Log:
    if (version := int(archive.get("format_version", 1))) > FORMAT_VERSION:
        raise InputError(f"format version {version} is newer than this release; upgrade costa-jax")
    if missing := [name for name in (*_NUMBERS, "terminal") if name not in archive]:
        raise InputError(f"missing field {', '.join(missing)}")
    widths = {"obs": spec.obs_size, "next_obs": spec.obs_size, "action": spec.robot.action_size}
    columns = {
        name: _column(name, archive[name], widths.get(name))
        for name in (*_NUMBERS, *_FLAGS)
        if name in archive
    }
    rows = len(columns["obs"])
    for name, column in columns.items():
        if len(column) != rows:
            raise InputError(f"{name} has {len(column)} rows, but obs has {rows}")
    _require("cost", columns["cost"] >= 0, "is negative")

    flags = {name: columns.pop(name) != 0 for name in _FLAGS if name in columns}
    steps = Transition(**columns, **_episode_ends(flags, spec.horizon))
    # In a file that is not ours, a key of this name could hold anything.
    provenance = archive.get("provenance", "{}") if "format_version" in archive else "{}"
    return Log(steps, dict(json.loads(str(provenance))))


def _column(name: str, array: np.ndarray, width: int | None) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype} values, not numbers")
    if array.size == 0:
        raise InputError(f"{name} is empty")
    row_shape = () if width is None else (width,)
    if array.ndim == 0 or array[0].squeeze().shape != np.empty(row_shape).squeeze().shape:
        expected = "(N,)" if width is None else f"(N, {width})"
        raise InputError(f"{name} has shape {array.shape}, but this environment needs {expected}")
    with np.errstate(over="ignore"):
        column = array.reshape(len(array), *row_shape).astype(np.float32, copy=False)
    _require(name, np.isfinite(column), "is not finite")
    return column


def _require(name: str, holds: np.ndarray, fault: str) -> None:
    if not holds.all():
        raise InputError(f"{name} {fault} in row {np.argwhere(~holds)[0, 0]}")


def _episode_ends(flags: Mapping[str, np.ndarray], horizon: int) -> dict[str, np.ndarray]:
    ends = flags["terminal"]
    if "terminated" in flags:
        terminated = flags["terminated"]
    elif "truncated" in flags:
        terminated = ends & ~flags["truncated"]
    else:
        last_rows = np.flatnonzero(ends)
        terminated = ends.copy()
        terminated[last_rows] = np.diff(last_rows, prepend=-1) != horizon
    truncated = ends | flags.get("truncated", False)
    truncated[-1] = True
    return {"terminated": terminated, "truncated": truncated & ~terminated}
