"""Signals, full disks, damage and second processes: a clear message, and nothing lost."""

import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import chex
import pytest

import costa_jax
from costa_jax.cli import main
from costa_jax.runs import checkpoints
from costa_jax.runs.run_folder import RunFolder
from tests.runs.runs import ARGUMENTS, TRAIN, assert_same_as_unbroken, spoil_chunk


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_the_chunk_in_hand_first(workspace, monkeypatch, capsys, number, status):
    line, handler = [*ARGUMENTS, "--out", "stopped"], signal.getsignal(number)
    with monkeypatch.context() as patch:
        spoil_chunk(patch, 20, lambda state: signal.raise_signal(number) or state)
        assert main([*line, "--loop.checkpoint-seconds", "1000"]) == status
    assert "the same command takes up" in capsys.readouterr().err
    assert signal.getsignal(number) == handler
    assert costa_jax.load_run("stopped").step == 30
    assert main(line) == 0
    assert_same_as_unbroken("stopped")


@contextmanager
def files_of_at_most(size):
    """The system refuses a write past this size, as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(("size", "file"), [(100, "metrics.jsonl"), (3000, "a checkpoint in")])
def test_a_full_disk_is_named_and_the_last_checkpoint_survives(workspace, capsys, size, file):
    shutil.rmtree(shutil.copytree("run", workspace / "full") / "checkpoints/40")
    with files_of_at_most(size):
        assert main([*ARGUMENTS, "--out", "full"]) == 1
    message = capsys.readouterr().err.splitlines()[-1]
    assert all(part in message for part in ("costa: cannot write", file, "File too large"))
    assert costa_jax.load_run("full").step == 30
    assert main([*ARGUMENTS, "--out", "full"]) == 0
    assert_same_as_unbroken("full")


def test_a_changed_byte_is_never_restored_and_the_step_before_resumes(workspace):
    last = shutil.copytree("run", workspace / "rotten") / "checkpoints/40"
    good, refused = costa_jax.load_run("run").state, 0
    file = max((x for x in last.rglob("d/*")), key=lambda x: x.stat().st_size)
    whole = file.read_bytes()
    for place in random.Random(0).sample(range(len(whole)), 4):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            chex.assert_trees_all_equal(checkpoints.restore(last.parent, 40, good), good)
        except costa_jax.InputError as error:
            refused += "delete it to use the one before" in str(error)
    assert refused
    shutil.rmtree(last)
    assert main([*ARGUMENTS, "--out", "rotten"]) == 0
    assert_same_as_unbroken("rotten")


@pytest.mark.slow
def test_a_truncated_checkpoint_gets_one_line_and_no_trace(workspace):
    file = max(Path("run/checkpoints/40").rglob("d/*"), key=lambda x: x.stat().st_size)
    file.write_bytes(file.read_bytes()[:100])
    # The traces would come from other threads, as late as the program's exit.
    command = [sys.executable, "-m", "costa_jax", "eval", "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert [line[:21] for line in done.stderr.splitlines()] == ["costa: cannot restore"]


def test_a_folder_in_use_is_refused(workspace, capsys):
    with RunFolder(Path("busy")).claim():
        assert main([*ARGUMENTS, "--out", "busy"]) == 2
    assert "another process is using busy" in capsys.readouterr().err
    assert [path.name for path in Path("busy").iterdir()] == [".lock"]


@pytest.mark.slow
def test_twenty_kills_at_random_moments_change_nothing(workspace):
    rng, longer = random.Random(0), ["--policy.steps", "3000"]
    folder, steps = RunFolder(Path("killed")), []
    for kill in range(20):
        # Most fall among the saves, of which there is one per chunk, and the rest in starting up.
        chunks = len(folder.read_metrics()) + rng.randint(1, 3) if kill % 5 else 0
        with subprocess.Popen([*TRAIN, *longer, "--out", "killed"]) as process:
            while process.poll() is None and len(folder.read_metrics()) < chunks:
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.6 if chunks else 8))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        steps.append(checkpoints.latest_step(folder.checkpoints) or 0)
    assert steps == sorted(steps)
    assert len(set(steps)) > 10
    shutil.rmtree("run")
    for out in ("killed", "run"):
        assert main([*ARGUMENTS, *longer, "--out", out, "--loop.checkpoint-seconds", "60"]) == 0
    assert_same_as_unbroken("killed")
