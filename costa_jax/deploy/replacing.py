"""Replacing several files of a folder at once, and touching nothing else in it.

No system call renames several files. So for a moment each becomes a link through one shared link,
which a single rename turns from the old contents to the new. Swapping the whole folder would move
the user's own files, and cannot be done to a mount point or the working directory.
"""

import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from costa_jax.files import in_bucket, locked, make_folder, write_bytes, writing

Contents = Mapping[str, bytes | None]  # By path within the folder. None removes a file.
_WORK = ".costa-replacing"


def replace_together(folder: Path, contents: Contents) -> None:
    """After a kill at any moment, these files read either all as they did or all as `contents`.

    Where there are no links, as in a bucket, a kill can also leave only the first few of the old
    files or of the new. So whatever vouches for the others must come last.
    """
    if in_bucket(folder):
        return _replace_in_order(folder, contents)
    work = folder / _WORK
    with locked(folder / f"{_WORK}.lock", lambda: None):
        _settle(folder, contents)
        try:
            make_folder(work)
            try:
                (work / "current").symlink_to("old")
            except OSError:  # Such as on a memory card's FAT.
                return _replace_in_order(folder, contents)
            _switch(folder, contents)
        finally:
            _settle(folder, contents)


def _replace_in_order(folder: Path, contents: Contents) -> None:
    for name in reversed(list(contents)):
        (folder / name).unlink(missing_ok=True)
    for name, content in contents.items():
        if content is not None:
            write_bytes(folder / name, content)


def _switch(folder: Path, contents: Contents) -> None:
    work = folder.resolve() / _WORK

    def link(path: Path, target: Path) -> None:
        make_folder(path.parent)
        with writing(path):
            (work / "link").symlink_to(os.path.relpath(target, path.parent.resolve()))
            (work / "link").replace(path)

    for name, content in contents.items():
        if content is not None:
            write_bytes(work / "new" / name, content)
        if (folder / name).is_file():
            write_bytes(work / "old" / name, (folder / name).read_bytes())
    for name, content in contents.items():
        if content is not None or (folder / name).is_file():
            link(folder / name, work / "current" / name)
    link(work / "current", work / "new")


def _settle(folder: Path, names: Iterable[str]) -> None:
    """Replace the links, including any that a kill left, by the files that they point to."""
    for path in (folder / name for name in names):
        if path.is_symlink() and _WORK in path.readlink().parts:
            if path.exists():
                path.resolve().replace(path)
            else:
                path.unlink()
    if (folder / _WORK).exists():
        shutil.rmtree(folder / _WORK)
