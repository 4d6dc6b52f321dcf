"""The original COG's files: a pickled array with one dictionary per trajectory."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from costa_jax.datasets.fields import Expected, Field, Source, select_fields
from costa_jax.datasets.names import DSRL_NAMES
from costa_jax.datasets.storage import blaming
from costa_jax.errors import InputError, first_line


@contextmanager
def open_trajectories(
    path: Path, expected: Expected, costs: Field | None = None, allow_pickle: bool = False
) -> Iterator[Source]:
    with blaming(path, "file of trajectories"):
        if not allow_pickle:
            raise InputError(
                "a .npy file of trajectories is a pickle, and unpickling can run any code; "
                "if you trust the file, give --allow-pickle"
            )
        try:
            trajectories = list(np.load(path, allow_pickle=True))
        except Exception as error:  # A pickle can raise anything.
            raise InputError(f"it does not unpickle to a list ({first_line(error)})") from error
        if not trajectories or not all(isinstance(each, Mapping) for each in trajectories):
            raise InputError("it must hold one dictionary per trajectory")

        def open_field(name: str) -> Field:
            parts = [_column(each, name, expected.obs_key) for each in trajectories]
            return Field.of(name, np.concatenate(parts))

        keys = set.intersection(*map(set, trajectories)) & set(DSRL_NAMES.values())
        fields = select_fields(sorted({*keys, "timeouts"}), open_field, expected, costs)
        yield Source(fields, sorted(keys), open_field)


def _column(trajectory: Mapping[str, Any], name: str, obs_key: str | None) -> np.ndarray:
    steps = len(trajectory["actions"])
    if name == "timeouts":
        return np.arange(steps) == steps - 1
    rows = trajectory[name]
    key = obs_key or "image"
    if len(rows) != steps:
        raise InputError(f"a trajectory has {steps} actions, but {len(rows)} {name}")
    if steps and isinstance(rows[0], Mapping):
        if key not in rows[0]:
            raise InputError(f"{name} have {', '.join(rows[0])}, but no {key}; set --obs-key")
        rows = [row[key] for row in rows]
    return np.asarray(rows)
