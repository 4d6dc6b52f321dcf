"""Other people's files, written by their own libraries, through `costa data`."""

import json
import os
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import chex
import gymnasium
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer
from numpy.testing import assert_allclose, assert_array_equal

import costa_jax
from costa_jax.cli import main
from costa_jax.datasets.exchange import read_dataset
from tests.toys import snapshot

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
LENGTHS, ENDS = (5, 3, 5), [4, 7, 12]
RNG = np.random.default_rng(0)
STATES = [RNG.normal(size=(n + 1, 3)).astype("f") for n in LENGTHS]
CLEAN = {
    "observations": np.concatenate([x[:-1] for x in STATES]),
    "next_observations": np.concatenate([x[1:] for x in STATES]),
    "actions": RNG.uniform(-1, 1, (13, 2)).astype("f"),
    "rewards": np.arange(13, dtype="f"),
    "costs": np.arange(13, dtype="f") % 2 / 4,
    "terminals": np.arange(13) == 7,
    "timeouts": np.isin(np.arange(13), [4, 12]),
}
FIGURES = {"transitions": 13, "episodes": 3, "mean_return": 26, "mean_cost": 0.5}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def costa(line):
    return main(["data", *line.split()])


def write_hdf5(arrays, name="a.hdf5", **options):
    with h5py.File(name, "w") as file:
        for key, array in arrays.items():
            if array is not None:
                file.create_dataset(key, data=array, **options)
    return name


def write_npz(arrays, save=np.savez):
    renamed = {"observations": "obs", "next_observations": "next_obs", "actions": "action"}
    renamed |= {"rewards": "reward", "costs": "cost"}
    original = {renamed.get(name, name): x for name, x in arrays.items()}
    terminal = np.maximum(original.pop("terminals"), original.pop("timeouts"))
    save("a.npz", **original, terminal=terminal)
    return "a.npz"


def write_minari(space=None, **changes):
    episodes = []
    for states, stop, length in zip(STATES, ENDS, LENGTHS, strict=True):
        rows = {name: x[stop + 1 - length : stop + 1] for name, x in (CLEAN | changes).items()}
        episodes.append(
            EpisodeBuffer(
                observations=states,
                actions=rows["actions"],
                rewards=rows["rewards"],
                terminations=rows["terminals"],
                truncations=rows["timeouts"],
                infos={"cost": np.insert(rows["costs"], 0, 99)},
            )
        )
    minari.create_dataset_from_buffers(
        "lab-v0",
        episodes,
        observation_space=gymnasium.spaces.Box(-9, 9, (3,)),
        action_space=space or gymnasium.spaces.Box(-1, 1, (2,)),
    )
    return "lab-v0"


def assert_is_clean(path):
    steps = read_dataset(path).steps
    names = "observations actions rewards costs next_observations terminals timeouts"
    chex.assert_trees_all_equal(tuple(steps), tuple(CLEAN[name] for name in names.split()))


VARIANTS = {
    "clean": CLEAN,
    "float64 and numeric flags": {name: x.astype(">f8") for name, x in CLEAN.items()},
    "axes of length 1": {name: x[:, None] for name, x in CLEAN.items()},
    "extra keys": CLEAN | {"infos/qpos": np.full(2, np.nan)},
    "unfinished": CLEAN | {"timeouts": np.arange(13) == 4},
}


@pytest.mark.parametrize(
    "write",
    [
        write_npz,
        write_hdf5,
        lambda arrays: write_npz(arrays, np.savez_compressed),
        lambda arrays: write_hdf5(arrays, "A.H5", compression="gzip"),
    ],
)
@pytest.mark.parametrize("variant", VARIANTS)
def test_ordinary_variants_read_as_the_clean_file(write, variant, capsys):
    path = write(VARIANTS[variant])
    assert_is_clean(path)
    assert costa(f"info {path} --json") == 0
    assert json.loads(capsys.readouterr().out).items() >= FIGURES.items()


@pytest.mark.parametrize("below", ["", "/data", "/data/main_data.hdf5"])
def test_minaris_costs_skip_the_resets_entry(below):
    assert_is_clean(write_minari() + below)


class Toll(gymnasium.Wrapper):
    def reset(self, **options):
        return self.env.reset(**options)[0], {"cost": 0.0}

    def step(self, action):
        return *self.env.step(action)[:4], {"cost": float(action[0] > 0)}


def test_a_recording_by_minaris_collector_keeps_its_order_and_its_declared_range():
    env = minari.DataCollector(
        Toll(gymnasium.make("Pendulum-v1", max_episode_steps=2)), record_infos=True
    )
    actions, rewards = np.linspace(-2, 2, 24, dtype="f")[:, None], []
    for index, pair in enumerate(actions.reshape(12, 2, 1)):
        env.reset(seed=index)
        rewards += [env.step(action)[1] for action in pair]
    env.create_dataset("swing-v0")

    steps = read_dataset(costa_jax.import_datasets("swing", ["swing-v0"])[0]).steps
    assert_allclose(steps.reward, rewards, rtol=1e-6)
    assert_allclose(steps.action, actions / 2)
    assert_array_equal(steps.cost, actions[:, 0] > 0)
    assert_array_equal(steps.truncated, np.arange(24) % 2)


def test_whole_number_actions_go_by_the_declared_space(capsys):
    whole = np.ones((13, 2), int)
    assert costa(f"info {write_minari(gymnasium.spaces.Box(-1, 1, (2,), int), actions=whole)}") == 0
    minari.delete_dataset("lab-v0")
    source = write_minari(gymnasium.spaces.Discrete(3, start=-1), actions=whole[:, 0])
    log = read_dataset(costa_jax.import_datasets("lab", [source])[0])
    assert log.layout.action_choices == [-1, 0, 1] and (log.steps.action == [-1, -1, 1]).all()
    minari.delete_dataset("lab-v0")
    assert costa(f"info {write_minari(gymnasium.spaces.MultiDiscrete([2, 2]), actions=whole)}") == 2
    assert "action_space is MultiDiscrete" in capsys.readouterr().err


def test_d4rl_takes_supplied_costs_and_never_shifts_across_episodes():
    np.save("costs.npy", CLEAN["costs"][:, None])
    write_hdf5(CLEAN | {"costs": None, "next_observations": None})
    assert costa("import lab a.hdf5 --costs costs.npy --action-range -2 2") == 0
    assert list(
        costa_jax.import_datasets("other", "a.hdf5", costs="costs.npy", first_task=np.int64(2))
    ) == [2]
    steps, provenance = read_dataset("data/lab_0")
    assert_array_equal(steps.cost, CLEAN["costs"])
    assert_allclose(steps.action, CLEAN["actions"] / 2)
    assert provenance["action_range"] == [-2, 2]
    assert_array_equal(steps.next_obs, np.concatenate([[*x[1:-1], x[-2]] for x in STATES]))


@pytest.mark.parametrize("out", ["b.npz", "b.hdf5", "b-v0 --format minari"])
def test_an_export_reads_back(out):
    assert costa(f"export {write_npz(CLEAN)} {out}") == 0
    assert_is_clean(out.split()[0])
    if "minari" in out:
        assert_array_equal(minari.load_dataset("b-v0")[1].observations, STATES[1])
    elif "hdf5" in out:
        with h5py.File(out) as file:
            chex.assert_trees_all_equal({name: file[name][()] for name in file}, CLEAN)


def spoilt(name, row, value):
    array = CLEAN[name].copy()
    array[row] = value
    return {name: array}


def cut_short(name):
    os.truncate(name, Path(name).stat().st_size // 2)


def huge_npz():
    write_npz(CLEAN)
    with zipfile.ZipFile("a.npz", "a") as archive, archive.open("truncated.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**11,)}
        np.lib.format.write_array_header_1_0(member, header)


def huge_hdf5():
    with h5py.File(write_hdf5(CLEAN | {"actions": None}), "a") as file:
        file.create_dataset("actions", (10**10, 2), chunks=True, dtype="f")


def drop_minaris_costs():
    with h5py.File(f"{write_minari()}/data/main_data.hdf5", "a") as file:
        del file["episode_1/infos/cost"]


@pytest.mark.parametrize(
    ("line", "prepare", "cause"),
    [
        ("info a.npz", None, "a.npz does not exist"),
        ("info .", None, "holds no offline_buffer.npz"),
        ("info a.xlsx", Path("a.xlsx").touch, "does not end in .npz, .hdf5, .h5"),
        ("info a.npz", lambda: cut_short(write_npz(CLEAN)), "a.npz is not a readable .npz"),
        ("info a.hdf5", lambda: cut_short(write_hdf5(CLEAN)), "a.hdf5 is not a readable HDF5"),
        ("info lab-v0", lambda: cut_short(f"{write_minari()}/data/main_data.hdf5"), "lab-v0/data"),
        (
            "info a.hdf5",
            lambda: write_hdf5(CLEAN | spoilt("observations", (6, 2), np.nan)),
            "a.hdf5: observations is not finite in row 6",
        ),
        (
            "info lab-v0",
            lambda: write_minari(**spoilt("rewards", 6, np.inf)),
            "rewards is not finite in row 6 (step 1 of episode_1)",
        ),
        (
            "info a.hdf5",
            lambda: write_hdf5(CLEAN | {"rewards": np.zeros(11)}),
            "a.hdf5: rewards has 11 rows, but observations has 13, so row 11",
        ),
        ("info a.hdf5", lambda: write_hdf5(CLEAN | {"costs": None}), "a.hdf5: missing field costs"),
        ("info a.hdf5", lambda: write_hdf5(CLEAN | {"timeouts": None}), "missing field timeouts"),
        ("info lab-v0", drop_minaris_costs, "missing field episode_1/infos/cost"),
        ("info a.hdf5 --costs c.npy", lambda: write_hdf5(CLEAN), "c.npy is not a readable"),
        (
            "info a.hdf5",
            lambda: write_hdf5(CLEAN | {"observations": np.zeros((13, 4, 4))}),
            "observations has shape (13, 4, 4)",
        ),
        ("info a.npz", huge_npz, "373 GiB in all; the limit is 16 GiB"),
        ("info a.hdf5", huge_hdf5, "actions has shape (10000000000, 2), which makes 75 GiB"),
        ("import ant-dir-safe a.npz", lambda: write_npz(CLEAN), "must have (N, 29)"),
        ("import ../up a.npz", lambda: write_npz(CLEAN), "cannot name an environment"),
        ("import lab a.npz b.npz", lambda: write_npz(CLEAN), "b.npz does not exist"),
        ("import lab a.npz --action-range 1 -1", lambda: write_npz(CLEAN), "finite and rise"),
        (
            "import lab a.npz",
            lambda: costa_jax.import_datasets("lab", [write_npz(CLEAN)]),
            "exists",
        ),
        ("export a.npz a.npz", lambda: write_npz(CLEAN), "a.npz exists"),
        ("export a.npz b.csv", lambda: write_npz(CLEAN), "set --format"),
        (
            "export a.npz b-v0 --format minari --trust-rows",
            lambda: write_npz(CLEAN | spoilt("next_observations", 2, 0)),
            "next_obs in row 2 is not the obs that follows",
        ),
        ("plot a.npz --out a.npz", lambda: write_npz(CLEAN), "ends in .png"),
    ],
)
def test_a_bad_file_gets_one_line_and_changes_nothing(line, prepare, cause, capfd):
    if prepare:
        prepare()
    before, _ = snapshot(Path()), capfd.readouterr()
    assert costa(line) == 2
    out, err = capfd.readouterr()
    assert (out, len(err.splitlines())) == ("", 1)
    assert cause in err
    assert snapshot(Path()) == before


def test_nothing_is_unpickled_unless_asked(monkeypatch, capsys):
    write_npz(CLEAN | {"rewards": CLEAN["rewards"].astype(object)})
    with monkeypatch.context() as patch:
        patch.setattr(pickle, "load", lambda *_, **__: pytest.fail("unpickled"))
        assert costa("import lab a.npz") == 2
    assert "reward is pickled" in capsys.readouterr().err
    assert costa("import lab a.npz --allow-pickle") == 0
    assert_is_clean("data")


@pytest.mark.parametrize("write", [write_npz, write_hdf5])
def test_loading_takes_less_than_twice_the_datas_size_as_float32(write):
    shapes = {name: (100_000, 29) if "obs" in name else (100_000,) for name in CLEAN}
    path = write({name: np.zeros(shape) for name, shape in shapes.items()})
    tracemalloc.start()
    steps = read_dataset(path).steps
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * sum(x.nbytes for x in steps)
