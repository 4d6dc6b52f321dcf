"""Input past a limit is refused before room is made for it, and below it takes little more."""

import tracemalloc
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from costa_jax import InputError, import_datasets
from costa_jax.datasets import rows as rows_module
from costa_jax.datasets.exchange import Reading
from costa_jax.simulators.logs import training_files
from tests.datasets.logs import COLUMNS, NAMES, drive, flat, write

pytestmark = pytest.mark.usefixtures("costa")
STEP = {name: np.zeros(1) for name in ("obs", "action", "reward", "cost", "done")}


def peak_of(work):
    tracemalloc.start()
    result = work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, result


def unwritten_hdf5(**layout):
    with h5py.File("a.hdf5", "w") as file:
        for name, width in {"obs": 30, "action": 4, "reward": 1, "cost": 1, "done": 1}.items():
            file.create_dataset(name, (10**8, width), "f", **layout)
    return "a.hdf5"


def npz_with_header(name, descr, shape, **arrays):
    np.savez("a.npz", **{key: x for key, x in (STEP | arrays).items() if key != name})
    with zipfile.ZipFile("a.npz", "a") as archive, archive.open(f"{name}.npy", "w") as member:
        header = {"descr": descr, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
    return "a.npz"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (unwritten_hdf5, "most of it was never written"),
        (lambda: unwritten_hdf5(chunks=True), "most of it was never written"),
        (lambda: npz_with_header("provenance", "<U500000000", (), format_version=1), "limit is 16"),
        (lambda: npz_with_header("format_version", "<i8", (10**9,)), "limit is 16"),
        (lambda: npz_with_header("episode", "<U500000000", (1,)), "is cut short"),
        (lambda: npz_with_header("obs", "<f4", (1, 10**9)), "the most entries is"),
    ],
)
def test_a_small_file_that_claims_much_takes_no_memory(make, cause, refusal):
    path = make()
    peak, message = peak_of(lambda: refusal(f"info {path}"))
    assert cause in message
    assert peak < 2**26


def test_running_out_of_memory_names_the_file(refusal, monkeypatch):
    monkeypatch.setattr(rows_module, "find_origin", lambda _: np.empty(2**60, np.uint8))
    assert "a.csv does not fit in the memory" in refusal(f"info {write(flat(drive()))} {NAMES}")


def test_the_most_tasks_is_enforced(refusal):
    rows = [row | {"task": at} for at, row in enumerate(flat(drive(episodes=52)))]
    assert "task has 1040 values" in refusal(f"info {write(rows, ('episode', 'task'))} {NAMES}")
    assert "1025 tasks" in refusal(f"import lab {write(rows)} {NAMES} --first-task 1024")
    for task in range(1025):
        Path(f"data/lab_{task}").mkdir(parents=True)
        Path(f"data/lab_{task}/offline_buffer.npz").touch()
    with pytest.raises(InputError, match="1025 tasks of lab"):
        training_files(Path("data"), "lab")


def test_a_column_is_read_once_however_many_tasks_there_are(monkeypatch):
    reads = []
    read = rows_module.read
    monkeypatch.setattr(rows_module, "read", lambda field: reads.append(field.name) or read(field))
    rows = [row | {"task": row["episode"]} for row in flat(drive())]
    assert len(import_datasets("lab", write(rows, ("episode", "task")), columns=COLUMNS)) == 12
    assert sorted(reads) == ["cost", "episode", "push", "reward", "speed", "task", "x"]


@pytest.mark.slow
def test_a_large_csv_takes_less_than_twice_its_arrays():
    count = 150_000
    walk = np.random.default_rng(0).normal(size=(count, 24)).cumsum(axis=0) / 100
    names = [*(f"obs_{x}" for x in range(20)), "action_0", "action_1", "reward", "cost", "episode"]
    table = np.column_stack([abs(walk), np.arange(count) // 1000])
    np.savetxt("a.csv", table, "%.6g", ",", header=",".join(names))
    peak, logs = peak_of(lambda: Reading().tasks("a.csv"))
    assert peak < 2 * sum(x.nbytes for x in logs["a.csv"].steps)
