"""Our own datasets: where they are, and reading and writing `offline_buffer.npz`."""

import functools
import json
import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from costa_jax.datasets.fields import DAMAGE, Expected, Field, Source, select_fields
from costa_jax.datasets.functions import Functions
from costa_jax.datasets.layout import Layout
from costa_jax.datasets.limit import Limit
from costa_jax.datasets.names import listed
from costa_jax.datasets.trajectory import read_tasks
from costa_jax.datasets.transition import Transition, concatenate
from costa_jax.errors import InputError, first_line
from costa_jax.files import atomic_write
from costa_jax.progress import notify

FORMAT_VERSION = 1
FILE_NAME = "offline_buffer.npz"
EXPORT_KEY = "costa_jax"  # Where another format keeps what a provenance says.
_MOST_NOTE_BYTES = 2**24


class Log(NamedTuple):
    """One task's transitions in order, as NumPy arrays. The last row ends an episode."""

    steps: Transition
    provenance: dict[str, Any]

    @property
    def algo(self) -> str | None:
        """The collector, if the log is ours."""
        return self.provenance.get("collect", {}).get("algo")

    @property
    def cost_names(self) -> list[str]:
        """The sorted names of its costs, if there are several."""
        return self.provenance.get("cost_names", [])

    @property
    def named_costs(self) -> dict[str, np.ndarray]:
        """Each of several costs by name. It is empty for one cost."""
        return {name: self.steps.cost[:, column] for column, name in enumerate(self.cost_names)}

    @property
    def layout(self) -> Layout:
        return Layout.read(self.provenance)

    @property
    def as_logged(self) -> Transition:
        """The steps as a file holds them, not measured from any origin."""
        obs, next_obs = map(self.layout.as_logged, (self.steps.obs, self.steps.next_obs))
        return self.steps._replace(obs=obs, next_obs=next_obs)

    def limited_by(self, limit: Limit) -> Limit:
        """The limit, with the window that the log was imported for, if there is one."""
        window = self.provenance.get("cost_window")
        return limit.within_any(window) if window else limit

    def notes(self, *more: str) -> dict[str, Any]:
        """The columns' names and any `more` of the provenance, for an export."""
        own = {
            key: self.provenance[key] for key in (*more, "cost_window") if key in self.provenance
        }
        return self.layout._replace(obs_origin=None).document() | own


def join_logs(logs: Sequence[Log]) -> Log:
    return Log(concatenate([log.steps for log in logs]), logs[0].provenance)


def dataset_path(data: Path, env: str, task: int) -> Path:
    return data / f"{env}_{task}" / FILE_NAME


def write_log(path: Path, log: Log) -> None:
    arrays = {**log.as_logged._asdict(), "terminal": log.steps.done}
    arrays = {name: np.ascontiguousarray(x) for name, x in arrays.items()}  # For `map_log`.
    provenance = {key: x for key, x in log.provenance.items() if key != "obs_origin"}
    with atomic_write(path) as file:
        np.savez(file, format_version=FORMAT_VERSION, provenance=json.dumps(provenance), **arrays)


def read_log(path: Path, expected: Expected) -> Log:
    """One task's `.npz`."""
    with open_npz(path, expected) as source:
        logs = logs_of(path, source, expected)
        if len(logs) > 1:
            raise InputError(f"it holds several tasks, {listed(logs)}; run `costa data import`")
    return next(iter(logs.values()))


def map_log(path: Path) -> Log:
    """A dataset of ours, unchecked and as logged, of which only the rows in use are ever read."""
    with blaming(path, "dataset of ours"), path.open("rb") as file, NpzFile(file) as archive:

        def mapped(name: str) -> np.ndarray:
            assert archive.zip is not None
            field, member = _open_field(archive, name), archive.zip.getinfo(f"{name}.npy")
            if member.compress_type:
                raise InputError("it is compressed; run `costa data import`")
            file.seek(member.header_offset + 26)  # A zip entry has the lengths of two texts here.
            end = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
            start = end + member.file_size - math.prod(field.shape) * field.dtype.itemsize
            return np.memmap(path, field.dtype, "r", start, field.shape)

        provenance = json.loads(str(_note(archive, "provenance")))
        return Log(Transition._make(map(mapped, Transition._fields)), provenance)


def logs_of(
    path: Path, source: Source, expected: Expected, functions: Functions | None = None
) -> dict[str, Log]:
    """A source's logs by their tasks' names. It reports the first few repairs."""
    logs = {}
    said: list[str] = []
    for task, steps, provenance in read_tasks(source, expected, functions):
        if not provenance["cost_names"]:
            del provenance["cost_names"]
        logs[task] = Log(steps, provenance)
        for repair in () if source.is_ours else provenance.get("repairs", ()):
            if repair not in said and len(said) < 6:
                said.append(repair)
                notify(f"{path}: {repair}.")
    return logs


@contextmanager
def open_npz(
    path: Path, expected: Expected, costs: Field | None = None, allow_pickle: bool = False
) -> Iterator[Source]:
    """Open our `.npz`, or the original COSTA's, which lacks `terminated` and `truncated`."""
    with (
        blaming(path, ".npz file"),
        path.open("rb") as file,
        NpzFile(file, allow_pickle=allow_pickle) as archive,
    ):
        is_ours = "format_version" in archive.files
        if is_ours and (version := int(_note(archive, "format_version"))) > FORMAT_VERSION:
            raise InputError(
                f"format version {version} is newer than this release; upgrade costa-jax"
            )
        open_field = functools.partial(_open_field, archive)
        fields = select_fields(archive.files, open_field, expected, costs)
        # In a file that is not ours, a key of this name could hold anything.
        has_notes = is_ours and "provenance" in archive.files
        provenance = dict(json.loads(str(_note(archive, "provenance")))) if has_notes else {}
        if (names := provenance.get("cost_names")) and "cost" in fields and costs is None:
            fields["cost"] = fields["cost"]._replace(names=tuple(f"cost/{x}" for x in names))
        yield Source(fields, archive.files, open_field, provenance, is_ours)


@contextmanager
def blaming(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except MemoryError as error:
        raise InputError(
            f"{path} does not fit in the memory that is left ({first_line(error)}); thin it out"
        ) from error
    except DAMAGE as error:
        raise InputError(
            f"{path} is not a readable {kind} ({first_line(error)}); it may be cut short"
        ) from error


def _note(archive: NpzFile, name: str) -> np.ndarray:
    field = _open_field(archive, name)
    if (size := math.prod(field.shape) * field.dtype.itemsize) > _MOST_NOTE_BYTES:
        raise InputError(f"{name} takes {size >> 20:,} MiB; the limit is {_MOST_NOTE_BYTES >> 20}")
    return field.read()


def _open_field(archive: NpzFile, name: str) -> Field:
    assert archive.zip is not None
    with archive.zip.open(f"{name}.npy") as member:
        first_version = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
    stored = archive.zip.getinfo(f"{name}.npy").file_size

    def read() -> np.ndarray:
        if math.prod(shape) * dtype.itemsize > stored:  # NumPy would first make room for all.
            raise InputError(f"{name} has shape {shape}, but is cut short")
        return archive[name]

    if not dtype.hasobject:
        return Field(name, shape, dtype, read)
    if not archive.allow_pickle:
        raise InputError(
            f"{name} is pickled, and unpickling can run any code; "
            "if you trust the file, use `costa data import --allow-pickle`"
        )
    try:
        return Field.of(name, np.array(archive[name].tolist(), np.float32))
    except Exception as error:  # A pickle can raise anything.
        raise InputError(f"{name} does not unpickle to rows of numbers ({error})") from error
