"""Orbax checkpoints of a pytree, one folder per step."""

import functools
import hashlib
import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from costa_jax.errors import InputError, first_line
from costa_jax.files import in_bucket
from costa_jax.trees import PyTree

# Orbax numbers its operations with one global, so threads take turns to start them.
_turn = threading.Lock()


@contextmanager
def checkpoint_writer(folder: Path, keep_every: int = 0) -> Iterator[Callable[[int, PyTree], None]]:
    """Yield `save(step, state)`, which writes in the background. Leaving waits for it to end.

    The last two steps are kept, and the multiples of `keep_every`.
    """
    # Clear what a killed save left behind, or it would block that step's next save.
    options = ocp.CheckpointManagerOptions(
        max_to_keep=2,
        keep_period=keep_every or None,
        cleanup_tmp_directories=True,
        create=False,
        multiprocessing_options=_alone(),
    )
    with _saving(folder):
        folder.mkdir(parents=True, exist_ok=True)
        manager = ocp.CheckpointManager(_absolute(folder), options=options)

    def save(step: int, state: PyTree) -> None:
        with _saving(folder):
            metadata = {"sha256": digest(state)}
            manager.save(
                step, args=ocp.args.StandardSave(state), force=True, custom_metadata=metadata
            )

    try:
        yield save
    finally:
        with _saving(folder):
            manager.close()


@contextmanager
def _saving(folder: Path) -> Iterator[None]:
    try:
        with _turn:
            yield
    except Exception as error:  # TensorStore reports a full disk as a ValueError.
        system = re.search(r"No space left on device|File too large|quota exceeded", str(error))
        raise OSError(
            f"cannot write a checkpoint in {folder}: {system[0] if system else first_line(error)}; "
            "earlier ones are kept, and the same command resumes"
        ) from error


def digest(state: PyTree) -> str:
    """A checksum of the state, since Orbax does not notice a changed byte within an array."""
    summed = hashlib.sha256()
    for leaf in jax.tree.leaves(state):
        summed.update(np.asarray(leaf).tobytes())
    return summed.hexdigest()


def fingerprint(parts: PyTree) -> str:
    return digest(parts)[:16]


def whole_steps(folder: Path) -> list[int]:
    steps = [path for path in folder.glob("*") if path.name.isdigit()]
    return sorted(int(x.name) for x in steps if ocp.utils.is_checkpoint_finalized(x))


def latest_step(folder: Path) -> int | None:
    return max(whole_steps(folder), default=None)


def stored_shapes(folder: Path, step: int) -> PyTree:
    """A stored state as nested dictionaries and lists, whose leaves have a shape and a type."""
    with _reading(folder / str(step)) as (_, shapes):
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), shapes)


def restore(folder: Path, step: int, shapes: PyTree) -> PyTree:
    """Restore as NumPy arrays, which fit whatever devices this machine has."""
    path = folder / str(step)
    with _reading(path) as (checkpointer, stored):
        blank = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), stored)
        state = _arranged(checkpointer.restore(_absolute(path) / "default", blank), shapes)
        metadata = json.loads((path / "_CHECKPOINT_METADATA").read_bytes())
        if metadata["custom_metadata"]["sha256"] != digest(state):
            raise ValueError("its numbers are not those that were saved")
        return jax.tree.map(_as_wanted, state, shapes)


@contextmanager
def _reading(path: Path) -> Iterator[tuple[ocp.StandardCheckpointer, PyTree]]:
    """Yield a checkpointer, and the shapes that are stored."""
    try:
        with _turn, ocp.StandardCheckpointer(multiprocessing_options=_alone()) as checkpointer:
            stored = checkpointer.handler.metadata(epath.Path(_absolute(path) / "default"))
            yield checkpointer, stored.tree
    # Orbax and TensorStore report damage with many types, plain Exception among them.
    except Exception as error:
        raise InputError(
            f"cannot restore {path} ({first_line(error)}); "
            "if it is damaged, delete it to use the one before"
        ) from error


def _arranged(stored: PyTree, shapes: PyTree) -> PyTree:
    """Orbax gives dictionaries and lists, so arrays are found by their paths."""
    name = functools.partial(jax.tree_util.keystr, simple=True, separator="/")
    arrays = {name(at): x for at, x in jax.tree.leaves_with_path(stored)}
    return jax.tree.map_with_path(lambda at, _: arrays[name(at)], shapes)


def _as_wanted(array: np.ndarray, shape: jax.ShapeDtypeStruct) -> np.ndarray:
    if (array.dtype, array.shape, shape.shape) == (np.uint32, (4,), (2,)):
        return array[:2]  # The key was saved under another random generator.
    if array.shape != shape.shape:
        raise ValueError("its shapes are not those of the run's settings")
    return array.astype(shape.dtype, copy=False)


def _absolute(path: Path) -> Path:
    return path if in_bucket(path) else path.resolve()


def _alone() -> ocp.options.MultiprocessingOptions:
    """Options under which one host reads or writes a whole state, and waits for no other."""
    this = jax.process_index()
    return ocp.options.MultiprocessingOptions(this, {this}, barrier_sync_key_prefix=uuid4().hex)
