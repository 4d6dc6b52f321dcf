"""A kill, as a copy of the folder before each change that the system is asked to make."""

import os
import shutil
from pathlib import Path

import pytest

from costa_jax.deploy.replacing import replace_together

OLD = {"policy": b"1", "gone": b"2", "part/added": None, "part/graph": b"3", "verdict": b"4"}
NEW = {"policy": b"5", "gone": None, "part/added": b"6", "part/graph": b"7", "verdict": b"8"}
MINE = {"notes": b"mine", "part/notes": b"mine too"}


def read(folder, names):
    return {x: (folder / x).read_bytes() if (folder / x).exists() else None for x in names}


def after_each_kill(tmp_path, monkeypatch, before):
    folder = tmp_path / "export"
    (folder / "part").mkdir(parents=True)
    for name, content in (before | MINE).items():
        if content:
            (folder / name).write_bytes(content)
    copies = []
    busy = []

    def copying_first(change):
        def changed(*arguments, **keywords):
            if not busy:
                busy.append(True)
                copies.append(shutil.copytree(folder, tmp_path / str(len(copies)), symlinks=True))
                busy.clear()
            return change(*arguments, **keywords)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink", "rmdir", "symlink", "fsync"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        replace_together(folder, NEW)
    assert read(folder, NEW) == NEW
    assert all(read(copy, MINE) == MINE for copy in (*copies, folder))
    return copies


@pytest.mark.parametrize("before", [OLD, dict.fromkeys(OLD)], ids=["again", "first"])
def test_a_kill_leaves_the_old_files_or_the_new_and_the_next_time_mends_it(
    before, tmp_path, monkeypatch
):
    copies = after_each_kill(tmp_path, monkeypatch, before)
    found = [read(copy, NEW) for copy in copies]
    turn = found.index(NEW)
    assert turn > 0 and found == [before] * turn + [NEW] * (len(found) - turn)
    for copy in copies[turn - 3 : turn + 3]:
        replace_together(copy, OLD)
        assert read(copy, OLD | MINE) == OLD | MINE
        assert not any(path.is_symlink() for path in copy.rglob("*"))


def test_without_links_no_old_file_is_ever_beside_a_new_one(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", refuse)
    for copy in after_each_kill(tmp_path, monkeypatch, OLD):
        found = read(copy, NEW)
        there = {name: x for name, x in found.items() if x}.items()
        assert there <= OLD.items() or there <= NEW.items()
        assert found["verdict"] is None or found in (OLD, NEW)
