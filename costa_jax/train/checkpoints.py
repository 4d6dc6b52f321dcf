"""Orbax checkpoints of a pytree, one folder per step."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from costa_jax.errors import InputError


@contextmanager
def checkpoint_writer(folder: Path) -> Iterator[Callable[[int, Any], None]]:
    """Yield `save(step, state)`, which writes in the background. Leaving waits for it to end."""
    # What a killed save left behind is cleared, or it would block that step's next save.
    options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
    with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
        yield lambda step, state: manager.save(step, args=ocp.args.StandardSave(state), force=True)


def latest_step(folder: Path) -> int | None:
    """The last step that was saved whole. Orbax gives a step its plain name only once it is."""
    return max((int(path.name) for path in folder.glob("*") if path.name.isdigit()), default=None)


def restore(folder: Path, step: int, shapes: Any) -> Any:
    """Restore onto this machine's first device, whatever devices saved the checkpoint."""
    sharding = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
    target = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes
    )
    path = folder / str(step)
    try:
        with ocp.StandardCheckpointer() as checkpointer:
            return checkpointer.restore(path.resolve() / "default", target)
    # Orbax and TensorStore report damage with many types, plain Exception among them.
    except Exception as error:
        cause = str(error).partition("\n")[0][:160]
        raise InputError(
            f"cannot restore {path} ({cause}); if it is damaged, delete it to use the one before"
        ) from error
