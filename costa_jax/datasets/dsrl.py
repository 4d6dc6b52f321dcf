"""DSRL's flat HDF5 files, and D4RL's, which have no costs."""

from pathlib import Path

import h5py

from costa_jax.datasets.fields import (
    DSRL_NAMES,
    Expected,
    Field,
    missing,
    read_steps,
    select_fields,
)
from costa_jax.datasets.storage import Log, blaming
from costa_jax.errors import InputError
from costa_jax.files import atomic_path


def read_hdf5(path: Path, expected: Expected, costs: Field | None = None) -> Log:
    with blaming(path, "HDF5 file"), h5py.File(path) as file:
        fields = select_fields(file.keys(), lambda name: open_field(file, name), expected, costs)
        return Log(read_steps(fields, expected), {})


def write_hdf5(path: Path, log: Log) -> None:
    with atomic_path(path) as partial, h5py.File(partial, "w") as file:
        for name, column in log.steps._asdict().items():
            file[DSRL_NAMES[name]] = column


def open_field(file: h5py.File, name: str) -> Field:
    if (array := file.get(name)) is None:
        raise missing(name)
    if not isinstance(array, h5py.Dataset):
        raise InputError(f"{name} is a group of arrays, but must be one array")
    # It is opened anew, since Minari has several per episode and each open one takes memory.
    return Field(name, array.shape, array.dtype, lambda: file[name][()])
