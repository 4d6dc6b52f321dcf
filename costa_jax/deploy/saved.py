"""The file of a saved adapter.

An exported adapter holds a copy of this file, so it needs only NumPy and Python 3.10.
"""

import json
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from costa_jax.adapt.monitor import Monitor

FORMAT_VERSION = 2  # Of saved adapters, and of an export's `adapter.json`.
_UNREADABLE = zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError


class Saved(NamedTuple):
    identity: dict[str, Any]  # What must be the same for its episodes to count.
    memory: dict[str, np.ndarray]  # The rule's state and its decision.
    monitor: dict[str, Any]
    attempts: int  # In the present search.
    ended_early: int


def write_saved(path: Path, saved: Saved, error: type[ValueError]) -> None:
    try:
        if path.exists() and path.stat().st_size:
            _arrays(path)[0]["identity"]
    except (OSError, *_UNREADABLE) as cause:
        raise error(f"{path} is not a saved adapter; move it, or choose another path") from cause
    about = {"format_version": FORMAT_VERSION, **saved._asdict()}
    memory = about.pop("memory")
    write_arrays(path, memory | {"about": json.dumps(about).encode()})


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    """A kill leaves the old file or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_saved(path: Path, monitor: Monitor, error: type[ValueError]) -> Saved:
    """Read a saved adapter, and load its episodes into a new `monitor`."""
    try:
        about, memory = _arrays(path)
        if (version := about.pop("format_version")) == 1:
            return _from_format_1(about["identity"], memory, monitor)
        if version == FORMAT_VERSION:
            monitor.load(about["monitor"])
            return Saved(memory=memory, **about)
    except OSError as cause:
        raise error(f"cannot read {path}: {cause.strerror}") from cause
    except _UNREADABLE as cause:
        raise error(f"{path} is not a saved adapter, or is damaged") from cause
    raise error(f"{path} has format {version}; this adapter reads up to {FORMAT_VERSION}")


def for_another_planner(saved: Saved, fresh: dict[str, np.ndarray], monitor: Monitor) -> Saved:
    """An `infer` adapter from before its run had today's planner, with the rule's `fresh` memory.

    Its episodes still count. A context that it had kept stays, and any other search starts again.
    """
    memory = saved.memory
    if (monitor.kept is not None or memory["done"]) and not np.any(memory.get("kept_plan", 0)):
        kept = {name: memory[name] for name in ("kept_context", "kept_boldness", "safe")}
        no_plan = {name: 0 * x for name, x in fresh.items() if name == "kept_plan"}
        return saved._replace(memory=fresh | kept | no_plan | {"done": np.array(True)})
    monitor.kept, monitor.conclusion, monitor.verdict = None, None, "unproven"
    return saved._replace(memory=fresh, attempts=0)


def _arrays(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("about").item()), arrays


def _from_format_1(
    identity: dict[str, Any], memory: dict[str, np.ndarray], monitor: Monitor
) -> Saved:
    """Format 1 holds no costs, so an attempt that was not proved safe counts as a violation."""
    size = len(memory["kept_context"]) + 1
    free = np.zeros(np.size(monitor.criterion.limits))
    for row, proved in zip(memory.pop("tried"), memory.pop("proved"), strict=True):
        monitor.record([*row[:size], row[size:].sum()], free, not proved, 0, proved)
    memory.setdefault("stopped_short", np.array(False))
    if identity.get("adapt.cutoff") == "30.0":  # In format 1, this value meant unset.
        del identity["adapt.cutoff"]
    return Saved(identity, memory, monitor.document(), len(monitor.episodes), 0)
