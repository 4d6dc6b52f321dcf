"""Writing files so that a kill leaves the old content or the new, and never a part."""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast
from urllib.parse import urlsplit

from costa_jax.errors import InputError, require_extra

PathLike = str | os.PathLike[str]
MARK = "Made by costa-jax"  # In each picture, film and graph, so that it is known for ours.


def local_path(path: PathLike) -> Path:
    if "://" in str(path):
        raise InputError(f"{path} is a URL; give a local folder")
    return Path(path)


def local_or_bucket_path(path: PathLike) -> Path:
    """A local path, or one in Google Cloud Storage with the same methods."""
    if not in_bucket(path):
        return local_path(path)
    require_extra("gcs", str(path), module="gcsfs")
    from etils import epath  # Slow to import, and `costa --help` does not need it.

    bucket = epath.Path(f"gs://{urlsplit(str(path)).netloc}")
    try:
        list(bucket.iterdir())
    # The client has error types of its own for missing credentials and refused requests.
    except Exception as error:
        raise InputError(
            f"cannot list {bucket} ({error!r}); check its name and your access"
        ) from error
    return cast(Path, epath.Path(path))


def cache_folder() -> Path:
    """Where compiled code is kept, unless the user has chosen a folder for JAX's."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "costa-jax").expanduser()


def in_bucket(path: PathLike) -> bool:
    return str(path).startswith("gs://")


def check_ours(path: Path, *signatures: str) -> Path:
    """Refuse to replace a file, unless it is empty or holds `MARK` or one of the `signatures`."""
    content = path.read_bytes() if path.is_file() else b""
    if content and not any(text.encode() in content for text in (MARK, *signatures)):
        raise InputError(
            f"{path} is not a file that costa-jax wrote; move it away, or choose another --out"
        )
    return path


def check_ours_beside(path: Path, signature: str, others: Mapping[str, str]) -> None:
    """The same for a folder's main file, and for `others` by name.

    Some formats have no room for `MARK`, so beside that file a weak signature will do.
    """
    vouched = check_ours(path, signature).is_file()
    for name, weak in others.items():
        check_ours(path.parent / name, *[weak] * vouched)


def check_suffix(path: Path, *suffixes: str) -> Path:
    if path.suffix not in suffixes or path.is_dir():
        raise InputError(f"{path} must be a file whose name ends in {' or '.join(suffixes)}")
    return path


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {path}: {error.strerror}") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    if in_bucket(path):  # An object appears only once it is whole.
        with path.open("wb") as file:
            yield file
        return
    with atomic_path(path) as partial, partial.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield where to make a local file or folder, which takes `path`'s place once it is whole."""
    make_folder(path.parent)
    partial = path.with_name(f".{path.name}.partial")
    _remove(partial)
    try:
        with writing(path):
            yield partial
            partial.replace(path)
    finally:
        _remove(partial)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """The system's error for a full disk does not name the file."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise OSError(f"cannot write {path}: {cause}") from error


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, when_taken: Callable[[], None]) -> Iterator[None]:
    """Hold a lock that the system frees if we die. If `when_taken` returns, wait for it."""
    from filelock import FileLock, Timeout  # Slow to import, and `costa --help` does not need it.

    make_folder(path.parent)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        when_taken()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_json(path: Path, document: Any) -> None:
    """NumPy's numbers are written as Python's."""
    text = json.dumps(document, indent=2, allow_nan=False, default=lambda array: array.tolist())
    write_bytes(path, f"{text}\n".encode())
