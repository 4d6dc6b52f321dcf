"""Minari's datasets: a folder with one HDF5 group per episode."""

import functools
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from costa_jax.datasets.action_range import has_bounds, in_own_units
from costa_jax.datasets.choices import MOST_CHOICES
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.expected import Expected
from costa_jax.datasets.fields import Field, Source
from costa_jax.datasets.groups import Episodes
from costa_jax.datasets.names import listed, natural_order
from costa_jax.datasets.storage import EXPORT_KEY, Log, blaming
from costa_jax.errors import InputError, require_extra
from costa_jax.files import atomic_path

_EPISODES = "main_data.hdf5"
_OBS = "observations"
_Space = dict[str, Any]  # A Gymnasium space, as Minari writes it to JSON.


def find_minari(path: Path) -> Path | None:
    """The `data` folder, given the dataset's folder, that one, or the file of episodes."""
    folders = [path.parent] if path.name == _EPISODES else [path / "data", path]
    return next((folder for folder in folders if (folder / "metadata.json").is_file()), None)


@contextmanager
def open_minari(folder: Path, expected: Expected, costs: Field | None = None) -> Iterator[Source]:
    """Read without minari, which would build the environment that the metadata names."""
    with blaming(folder, "Minari dataset"):
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if (storage := metadata.get("data_format", "hdf5")) != "hdf5":
            raise InputError(f"its data_format is {storage}, but only hdf5 is read")
        leaves = dict(_observed(json.loads(metadata["observation_space"]), expected))
        box = {} if expected.discrete else _declared_actions(metadata, expected)
        expected = expected._replace(columns={**expected.columns, "obs": list(leaves)})
        with h5py.File(folder / _EPISODES) as file:
            if not len(file):
                raise InputError("it has no episodes")
            episodes = Episodes.in_groups(file, sorted(file, key=natural_order), expected)
            has_infos = any(key.startswith("infos/") for key in episodes.keys)
            if not has_infos and costs is None and expected.wants("cost"):
                raise InputError(
                    "missing field infos/cost; record it with DataCollector(record_infos=True), "
                    "compute it with --functions FILE.py, or supply it with --costs FILE.npy"
                )
            decoders = {key: functools.partial(_decode, space) for key, space in leaves.items()}
            provenance = dict(metadata.get(EXPORT_KEY, {}))
            bounds = np.array([np.ravel(box.get(end, np.inf)) for end in ("low", "high")], float)
            if has_bounds(*bounds):
                provenance["declared_actions"] = bounds.tolist()
            if "n" in box:
                provenance["declared_choices"] = list(range(box["start"], box["start"] + box["n"]))
            yield episodes.source(costs, decoders)._replace(provenance=provenance)


def write_minari(path: Path, log: Log) -> None:
    """Actions go back to their own units, since Minari declares their range."""
    require_extra("minari", "writing a Minari dataset")
    import gymnasium
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    log = in_own_units(log)
    steps, provenance = log.as_logged, log.provenance
    table = EpisodeTable.of(steps)
    if (breaks := steps.breaks).any():
        raise InputError(
            f"next_obs in row {breaks.argmax()} is not the obs that follows, "
            "which Minari cannot store; export to .hdf5"
        )

    def costs(rows: slice) -> np.ndarray | dict[str, np.ndarray]:
        named = {name: np.insert(cost[rows], 0, 0) for name, cost in log.named_costs.items()}
        return named or np.insert(steps.cost[rows], 0, 0)

    episodes = [
        EpisodeBuffer(
            observations=np.vstack([steps.obs[rows], steps.next_obs[rows][-1]]),
            actions=steps.action[rows],
            rewards=steps.reward[rows],
            terminations=steps.terminated[rows],
            truncations=steps.truncated[rows],
            infos={"cost": costs(rows)},
        )
        for rows in map(slice, table.starts, table.starts + table.lengths)
    ]
    ends = provenance.get("declared_actions", (-1, 1))
    bounds = [np.full(steps.action.shape[1], end, np.float32) for end in ends]
    with atomic_path(path) as partial:
        partial.mkdir()
        storage = MinariStorage.new(
            partial.resolve() / "data",
            gymnasium.spaces.Box(-np.inf, np.inf, steps.obs.shape[1:], steps.obs.dtype),
            gymnasium.spaces.Box(bounds[0], bounds[1]),
            data_format="hdf5",
        )
        about = {"dataset_id": path.name, "minari_version": minari.__version__}
        storage.update_metadata(about | {EXPORT_KEY: log.notes()})
        storage.update_episodes(episodes)


def _declared_actions(metadata: dict[str, Any], expected: Expected) -> _Space:
    """The action space. Integer actions alone would not tell whether they are discrete."""
    space = json.loads(metadata["action_space"])
    known = ["Box", *["Discrete"] * expected.takes_choices]
    if space["type"] not in known:
        raise InputError(f"its action_space is {space['type']}, but must be a {' or '.join(known)}")
    if space.get("n", 0) > MOST_CHOICES:
        raise InputError(f"it has {space['n']} choices of action, and the most is {MOST_CHOICES}")
    return space


def _observed(space: _Space, expected: Expected) -> Iterator[tuple[str, _Space]]:
    """The arrays that make an observation. The companions choose as they do in a simulator."""
    leaves = dict(_leaves(_OBS, space))
    has_image = expected.takes_pictures and f"{_OBS}/image" in leaves
    chosen = expected.obs_key or "image" * has_image
    entries = [chosen] if chosen and space["type"] == "Dict" else expected.columns.get("obs", [""])
    for entry in entries:
        start = f"{_OBS}/{entry.removeprefix(f'{_OBS}/')}".rstrip("/") + "/"
        if not (keys := [key for key in leaves if f"{key}/".startswith(start)]):
            known = [key.removeprefix(f"{_OBS}/") for key in leaves]
            raise InputError(f"its observations have {listed(known)}, but no {entry}")
        for key in keys:
            if leaves[key]["type"] not in ("Box", "Discrete", "MultiDiscrete", "MultiBinary"):
                raise InputError(
                    f"{key} is {leaves[key]['type']}, which is not numbers; "
                    "choose among the entries with --obs-columns, or a companion's --obs-key"
                )
            yield key, leaves[key]


def _leaves(key: str, space: _Space) -> Iterator[tuple[str, _Space]]:
    """A space's leaves, in the order of `gymnasium.spaces.flatten`."""
    if space["type"] == "Dict":
        for name, entry in space["subspaces"].items():
            yield from _leaves(f"{key}/{name}", entry)
    elif space["type"] == "Tuple":
        for index, entry in enumerate(space["subspaces"]):
            yield from _leaves(f"{key}/_index_{index}", entry)
    else:
        yield key, space


def _decode(space: _Space, stored: Field) -> Field:
    """One episode's rows of a space: flattened as Gymnasium does, or else as pictures."""
    rows = stored.shape[0]
    if space["type"] in ("Discrete", "MultiDiscrete"):
        sizes = np.ravel(space.get("n") or space["nvec"])

        def one_hot() -> np.ndarray:
            choices = stored.read().reshape(rows, -1) - np.ravel(space["start"])
            return np.hstack([choices[:, [x]] == np.arange(size) for x, size in enumerate(sizes)])

        return stored._replace(shape=(rows, int(sizes.sum())), read=one_hot)
    shape = tuple(space.get("shape", ()))
    if space.get("dtype") == "uint8" and len(shape) > max(len(stored.shape) - 1, 1):
        stored = _from_jpeg(stored, shape)
    if stored.is_picture:
        return stored
    return stored._replace(shape=(rows, stored.width), read=lambda: stored.read().reshape(rows, -1))


def _from_jpeg(stored: Field, shape: tuple[int, ...]) -> Field:
    def read() -> np.ndarray:
        pictures = np.empty((stored.shape[0], *shape), np.uint8)
        for picture, encoded in zip(pictures, stored.read(), strict=True):
            with Image.open(io.BytesIO(encoded), formats=["JPEG"]) as image:
                if image.size != shape[1::-1]:
                    raise InputError(f"{stored.name} has a picture that is not of shape {shape}")
                picture[...] = np.asarray(image).reshape(shape)
        return pictures

    return Field(stored.name, (stored.shape[0], *shape), np.dtype(np.uint8), read)
