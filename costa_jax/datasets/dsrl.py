"""HDF5 files: DSRL's flat ones, D4RL's, which have no costs, and those with groups."""

import json
import re
from pathlib import Path

import h5py

from costa_jax.datasets.expected import Expected
from costa_jax.datasets.fields import Field, read_steps, select_fields
from costa_jax.datasets.groups import EpisodeGroups, array_keys, open_field
from costa_jax.datasets.names import DSRL_NAMES, has_actions, listed, natural_order
from costa_jax.datasets.storage import Log, blaming
from costa_jax.errors import InputError
from costa_jax.files import atomic_path

SUFFIXES = (".hdf5", ".h5")
_EPISODE = re.compile(r"(?i)(?:episode|ep|demo|traj|trajectory|rollout)[_ -]?\d+")
_ATTRIBUTE = "costa_jax"  # JSON text of what the provenance says of the actions' range.


def find_hdf5(path: Path) -> Path | None:
    """The file, given it or a group within it, as in `logs.hdf5/wet`."""
    files = (x for x in (path, *path.parents) if x.suffix.lower() in SUFFIXES and x.is_file())
    return next(files, None)


def read_hdf5(path: Path, expected: Expected, costs: Field | None = None) -> Log:
    own = find_hdf5(path) or path
    with blaming(path, "HDF5 file"), h5py.File(own) as file:
        if not isinstance(group := file.get(path.relative_to(own).as_posix()), h5py.Group):
            raise InputError(f"there is no such group; the file has {listed(file)}")
        steps, provenance = read_steps(_find_fields(group, own, expected, costs), expected)
        return Log(steps, json.loads(file.attrs.get(_ATTRIBUTE, "{}")) | provenance)


def write_hdf5(path: Path, log: Log) -> None:
    arrays = {DSRL_NAMES[name]: column for name, column in log.steps._asdict().items()}
    if log.cost_names:
        arrays |= {f"costs/{name}": column for name, column in log.named_costs.items()}
        del arrays["costs"]
    ranges = log.provenance.keys() & {"action_range", "declared_actions"}
    with atomic_path(path) as partial, h5py.File(partial, "w") as file:
        file.update(arrays)
        if ranges:
            file.attrs[_ATTRIBUTE] = json.dumps({name: log.provenance[name] for name in ranges})


def _find_fields(
    group: h5py.Group, path: Path, expected: Expected, costs: Field | None
) -> dict[str, Field]:
    """Those of a group, or of its episodes' groups, or else of the one group below that has any."""
    if not has_actions(list(group), expected.columns):
        if episodes := sorted(filter(_EPISODE.fullmatch, group), key=natural_order):
            return EpisodeGroups(group, episodes, expected).fields(costs)
        below = [x for x in group.values() if isinstance(x, h5py.Group) and _leads_on(x, expected)]
        if len(below) > 1:
            raise InputError(
                f"it has steps in the groups {listed([x.name for x in below])}; give one as "
                f"{path}{below[0].name}, or if each is an episode, name them episode_0 and so on"
            )
        if below:
            return _find_fields(below[0], path, expected, costs)
    return select_fields(array_keys(group), lambda key: open_field(group, key), expected, costs)


def _leads_on(group: h5py.Group, expected: Expected, depth: int = 3) -> bool:
    below = (x for x in group.values() if isinstance(x, h5py.Group) and depth)
    return has_actions(list(group), expected.columns) or any(
        _leads_on(x, expected, depth - 1) for x in below
    )
