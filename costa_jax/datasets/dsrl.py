"""HDF5 files: DSRL's and D4RL's flat ones, d3rlpy's, and those with groups, as robomimic's."""

import functools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from costa_jax.datasets.expected import Expected
from costa_jax.datasets.fields import Field, Source, select_fields
from costa_jax.datasets.groups import Episodes, array_keys, open_field
from costa_jax.datasets.names import DSRL_NAMES, has_actions, listed, natural_order
from costa_jax.datasets.storage import EXPORT_KEY, Log, blaming
from costa_jax.errors import InputError
from costa_jax.files import atomic_path

SUFFIXES = (".hdf5", ".h5")
_EPISODE = re.compile(r"(?i)(?:episode|ep|demo|traj|trajectory|rollout)[_ -]?\d+")


def find_hdf5(path: Path) -> Path | None:
    """The file, given it or a group within it, as in `logs.hdf5/wet`."""
    files = (x for x in (path, *path.parents) if x.suffix.lower() in SUFFIXES and x.is_file())
    return next(files, None)


@contextmanager
def open_hdf5(path: Path, expected: Expected, costs: Field | None = None) -> Iterator[Source]:
    own = find_hdf5(path) or path
    with blaming(path, "HDF5 file"), h5py.File(own) as file:
        if not isinstance(group := file.get(path.relative_to(own).as_posix()), h5py.Group):
            raise InputError(f"there is no such group; the file has {listed(file)}")
        source = _find_source(group, own, expected, costs)
        yield source._replace(provenance=dict(json.loads(file.attrs.get(EXPORT_KEY, "{}"))))


def write_hdf5(path: Path, log: Log) -> None:
    arrays = {DSRL_NAMES[name]: column for name, column in log.as_logged._asdict().items()}
    if log.cost_names:
        arrays |= {f"costs/{name}": column for name, column in log.named_costs.items()}
        del arrays["costs"]
    with atomic_path(path) as partial, h5py.File(partial, "w") as file:
        file.update(arrays)
        if notes := log.notes("action_range", "declared_actions"):
            file.attrs[EXPORT_KEY] = json.dumps(notes)


def _find_source(group: h5py.Group, path: Path, expected: Expected, costs: Field | None) -> Source:
    """The steps in a group, in its episodes, or else in the one group below that has any."""
    if "num_episodes" in group and "actions_0" in group:
        return _dumped_by_d3rlpy(group, expected).source(costs)
    if not has_actions(list(group), expected.columns):
        if episodes := sorted(filter(_EPISODE.fullmatch, group), key=natural_order):
            return Episodes.in_groups(group, episodes, expected).source(costs)
        below = [x for x in group.values() if isinstance(x, h5py.Group) and _leads_on(x, expected)]
        if len(below) > 1:
            raise InputError(
                f"it has steps in the groups {listed([x.name for x in below])}; give one as "
                f"{path}{below[0].name}, or if each is an episode, name them episode_0 and so on"
            )
        if below:
            return _find_source(below[0], path, expected, costs)
    keys, opener = array_keys(group), functools.partial(open_field, group)
    return Source(select_fields(keys, opener, expected, costs), keys, opener)


def _dumped_by_d3rlpy(group: h5py.Group, expected: Expected) -> Episodes:
    """`actions_7` are episode 7's, and `observations_7_1` the second part of its observations."""
    names = [x.replace("actions", "episode") for x in group if re.fullmatch(r"actions_\d+", x)]
    first = (re.fullmatch(r"([a-z_]+)_0(_\d+)?", name) for name in group)
    keys = [found[1] + (found[2] or "") for found in first if found]

    def open_part(episode: str, key: str) -> Field:
        number = episode.removeprefix("episode")
        field = open_field(group, re.sub(r"(_\d+)?$", rf"{number}\g<0>", key, count=1))
        if key != "terminated":
            return field
        steps = len(group[f"actions{number}"])  # It is one flag for the whole episode.
        return field._replace(
            shape=(steps,), read=lambda: np.eye(1, steps, steps - 1)[0] * field.read()
        )

    return Episodes(sorted(names, key=natural_order), keys, open_part, expected)


def _leads_on(group: h5py.Group, expected: Expected, depth: int = 3) -> bool:
    below = (x for x in group.values() if isinstance(x, h5py.Group) and depth)
    return has_actions(list(group), expected.columns) or any(
        _leads_on(x, expected, depth - 1) for x in below
    )
