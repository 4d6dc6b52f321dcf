"""A hash of the running code, so that results cached by other code are not reused."""

import hashlib
import sys
from importlib.metadata import version
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "scipy", "mujoco", "mujoco-mjx")


def code_fingerprint(package: Path = _PACKAGE) -> str:
    """A hash of the package's files, which can change under one version, and its libraries."""
    digest = hashlib.sha256(repr([sys.version_info[:2], *map(version, _LIBRARIES)]).encode())
    for path in sorted(package.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.read_bytes())
    return digest.hexdigest()


CODE = code_fingerprint()  # At import, since the files may be upgraded while a long job runs.
