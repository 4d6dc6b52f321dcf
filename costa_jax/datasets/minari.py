"""Minari's datasets: a folder with one HDF5 group per episode."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from costa_jax.datasets.dsrl import open_field
from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.fields import Expected, Field, read_steps
from costa_jax.datasets.storage import Log, blaming
from costa_jax.errors import InputError, require_extra
from costa_jax.files import atomic_path

_EPISODES = "main_data.hdf5"
_NAMES = {
    "obs": "observations",
    "action": "actions",
    "reward": "rewards",
    "cost": "infos/cost",
    "next_obs": "observations",
    "terminated": "terminations",
    "truncated": "truncations",
}


def find_minari(path: Path) -> Path | None:
    """The `data` folder, given the dataset's folder, that one, or the file of episodes."""
    folders = [path.parent] if path.name == _EPISODES else [path / "data", path]
    return next((folder for folder in folders if (folder / "metadata.json").is_file()), None)


def read_minari(folder: Path, expected: Expected, costs: Field | None = None) -> Log:
    """Read without minari, which would build the environment that the metadata names."""
    with blaming(folder, "Minari dataset"):
        metadata = json.loads((folder / "metadata.json").read_bytes())
        if (storage := metadata.get("data_format", "hdf5")) != "hdf5":
            raise InputError(f"its data_format is {storage}, but only hdf5 is read")
        _declared_box(metadata, "observation_space")
        box = {} if expected.discrete else _declared_box(metadata, "action_space")
        with h5py.File(folder / _EPISODES) as file:
            names = sorted(file, key=lambda name: int(name.removeprefix("episode_")))
            if not names:
                raise InputError("it has no episodes")
            lengths = {name: open_field(file, f"{name}/rewards").shape[0] for name in names}
            wanted = [ours for ours in _NAMES if ours != "cost" or costs is None]
            wanted = list(filter(expected.wants, wanted))
            fields = {ours: _join(file, lengths, ours) for ours in wanted}
            steps = read_steps(fields if costs is None else fields | {"cost": costs}, expected)
        last = np.cumsum(list(lengths.values())) - 1
        steps.truncated[last] = ~steps.terminated[last]
        bounds = np.array([np.ravel(box.get(end, np.inf)) for end in ("low", "high")], float)
        return Log(
            steps, {"declared_actions": bounds.tolist()} if np.isfinite(bounds).all() else {}
        )


def write_minari(path: Path, log: Log) -> None:
    require_extra("minari", "writing a Minari dataset")
    import gymnasium
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    steps = log.steps
    table = EpisodeTable.of(log.steps)
    broken = ~steps.done[:-1] & (steps.next_obs[:-1] != steps.obs[1:]).any(axis=1)
    if broken.any():
        raise InputError(
            f"next_obs in row {broken.argmax()} is not the obs that follows, "
            "which Minari cannot store; export to .hdf5"
        )
    episodes = [
        EpisodeBuffer(
            observations=np.vstack([steps.obs[rows], steps.next_obs[rows][-1]]),
            actions=steps.action[rows],
            rewards=steps.reward[rows],
            terminations=steps.terminated[rows],
            truncations=steps.truncated[rows],
            infos={"cost": np.insert(steps.cost[rows], 0, 0)},
        )
        for rows in map(slice, table.starts, table.starts + table.lengths)
    ]
    ones = np.ones(steps.action.shape[1])
    bounds = log.provenance.get("declared_actions", (-ones, ones))
    with atomic_path(path) as partial:
        partial.mkdir()
        storage = MinariStorage.new(
            partial.resolve() / "data",
            gymnasium.spaces.Box(-np.inf, np.inf, steps.obs.shape[1:]),
            gymnasium.spaces.Box(*np.array(bounds, np.float32)),
            data_format="hdf5",
        )
        storage.update_metadata({"dataset_id": path.name, "minari_version": minari.__version__})
        storage.update_episodes(episodes)


def _declared_box(metadata: dict[str, Any], name: str) -> dict[str, Any]:
    """Whole numbers can be continuous actions, so the declared space decides."""
    space = json.loads(metadata[name])
    if space["type"] != "Box":
        raise InputError(f"its {name} is {space['type']}, but must be a Box")
    return space


def _join(file: h5py.File, lengths: dict[str, int], ours: str) -> Field:
    """One field of all episodes. Observations and infos start with an entry from the reset."""
    name = _NAMES[ours]
    starts = np.cumsum([0, *lengths.values()])
    parts = [open_field(file, f"{episode}/{name}") for episode in lengths]
    row_shape = parts[0].shape[1:]
    for part, steps in zip(parts, lengths.values(), strict=True):
        extra = {"observations": [1], "infos/cost": [1, 0]}.get(name, [0])
        allowed = [(steps + more, *row_shape) for more in extra]
        if part.shape not in allowed:
            raise InputError(f"{part.name} has shape {part.shape}, but must have {allowed[0]}")

    def read() -> np.ndarray:
        column = np.empty((starts[-1], *row_shape), np.uint8 if parts[0].is_picture else np.float32)
        for part, start, steps in zip(parts, starts, lengths.values(), strict=False):
            skipped = 0 if ours == "obs" else part.shape[0] - steps
            column[start : start + steps] = part.read()[skipped:][:steps]
        return column

    def locate(row: int) -> str:
        index = np.searchsorted(starts, row, "right") - 1
        return f"row {row} (step {row - starts[index]} of {list(lengths)[index]})"

    return Field(name, (int(starts[-1]), *row_shape), parts[0].dtype, read, locate)
