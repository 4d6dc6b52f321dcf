"""Writing files so that a kill leaves the old content or the new, and never a part."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, cast
from urllib.parse import urlsplit

from costa_jax.errors import InputError


def local_path(path: str | os.PathLike[str]) -> Path:
    if "://" in str(path):
        raise InputError(f"{path} is a URL; give a local folder")
    return Path(path)


def local_or_bucket_path(path: str | os.PathLike[str]) -> Path:
    """A local path, or one in Google Cloud Storage with the same methods."""
    if not in_bucket(path):
        return local_path(path)
    if find_spec("gcsfs") is None:
        raise InputError(f"{path} needs the gcs extra: pip install '.[gcs]'")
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


def in_bucket(path: str | os.PathLike[str]) -> bool:
    return str(path).startswith("gs://")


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
    make_folder(path.parent)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, document: Any) -> None:
    with atomic_write(path) as file:
        file.write(f"{json.dumps(document, indent=2, allow_nan=False)}\n".encode())
