"""Our own datasets: where they are, and reading and writing `offline_buffer.npz`."""

import functools
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile

from costa_jax.datasets.fields import DAMAGE, Expected, Field, read_steps, select_fields
from costa_jax.datasets.transition import Transition, concatenate
from costa_jax.errors import InputError, first_line
from costa_jax.files import atomic_write

FORMAT_VERSION = 1
FILE_NAME = "offline_buffer.npz"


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
        """Those of its costs' columns, which are sorted, if there are several."""
        return self.provenance.get("cost_names", [])

    @property
    def named_costs(self) -> dict[str, np.ndarray]:
        """Each of several costs. It is empty for one."""
        return {name: self.steps.cost[:, column] for column, name in enumerate(self.cost_names)}


def join_logs(logs: Sequence[Log]) -> Log:
    return Log(concatenate([log.steps for log in logs]), logs[0].provenance)


def dataset_path(data: Path, env: str, task: int) -> Path:
    return data / f"{env}_{task}" / FILE_NAME


def write_log(path: Path, log: Log) -> None:
    arrays = {**log.steps._asdict(), "terminal": log.steps.done}
    with atomic_write(path) as file:
        np.savez(
            file, format_version=FORMAT_VERSION, provenance=json.dumps(log.provenance), **arrays
        )


def read_log(
    path: Path, expected: Expected, costs: Field | None = None, allow_pickle: bool = False
) -> Log:
    """Read our files and the original's, which lack `terminated` and `truncated`."""
    with (
        blaming(path, ".npz file"),
        path.open("rb") as file,
        NpzFile(file, allow_pickle=allow_pickle) as archive,
    ):
        if (version := int(archive.get("format_version", 1))) > FORMAT_VERSION:
            raise InputError(
                f"format version {version} is newer than this release; upgrade costa-jax"
            )
        open_field = functools.partial(_open_field, archive)
        fields = select_fields(archive.files, open_field, expected, costs)
        # In a file that is not ours, a key of this name could hold anything.
        text = archive.get("provenance", "{}") if "format_version" in archive else "{}"
        provenance = dict(json.loads(str(text)))
        if (names := provenance.pop("cost_names", None)) and "cost" in fields and costs is None:
            fields["cost"] = fields["cost"]._replace(parts=tuple(f"cost/{x}" for x in names))
        steps, found = read_steps(fields, expected)
        return Log(steps, provenance | found)


@contextmanager
def blaming(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except DAMAGE as error:
        raise InputError(
            f"{path} is not a readable {kind} ({first_line(error)}); it may be cut short"
        ) from error


def _open_field(archive: NpzFile, name: str) -> Field:
    assert archive.zip is not None
    with archive.zip.open(f"{name}.npy") as member:
        first_version = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
    if not dtype.hasobject:
        return Field(name, shape, dtype, lambda: archive[name])
    if not archive.allow_pickle:
        raise InputError(
            f"{name} is pickled, and unpickling can run any code; "
            "if you trust the file, use `costa data import --allow-pickle`"
        )
    try:
        return Field.of(name, np.array(archive[name].tolist(), np.float32))
    except Exception as error:  # A pickle can raise anything.
        raise InputError(f"{name} does not unpickle to rows of numbers ({error})") from error
