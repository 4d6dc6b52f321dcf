"""Logs whose rows are dealt among all devices of all hosts.

XLA turns each gather of a batch into local ones and a sum, so no stage knows of this. Process 0
reads all the logs once, to check them. Other hosts read only their own observations and actions.
"""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np
from jax.sharding import NamedSharding

from costa_jax.config.schema import LoopConfig
from costa_jax.datasets.device import Dataset, fingerprint, index_task, pad_and_stack
from costa_jax.datasets.storage import Log, map_log
from costa_jax.datasets.transition import Transition
from costa_jax.errors import InputError
from costa_jax.runs import hosts
from costa_jax.runs.memory import device_bytes
from costa_jax.runs.run_folder import Manifest
from costa_jax.train import mesh


def are_wanted(loop: LoopConfig, files: Sequence[Path]) -> bool:
    """By default, if the logs would fill half of an accelerator."""
    if loop.shard_logs is not None:
        return loop.shard_logs
    size = len(files) * max(path.stat().st_size if path.exists() else 0 for path in files)
    return jax.device_count() > 1 and size > device_bytes() / 2 > 0


def read_shared(
    read: Callable[[], tuple[Manifest, list[Log]]], files: Sequence[Path], seconds: float
) -> tuple[Manifest, list[Log]]:
    """What `read` gives on process 0. The other hosts get logs that are read only as needed."""
    if jax.process_count() == 1:
        return read()
    told = {}
    if hosts.is_leader():
        try:
            manifest, logs = read()
            each = (_rows_of(x, manifest.rows) for x in range(jax.process_count()))
            digests = [fingerprint([_part(log.steps, x) for log in logs]) for x in each]
            told = {"manifest": manifest.document(), "digests": digests}
        except InputError as error:
            told = {"error": str(error)}
    with hosts.together("the reading of the logs", seconds):
        told = json.loads(hosts.broadcast(json.dumps(told)))
        if "error" in told:
            raise InputError(told["error"])
        is_same = True
        if not hosts.is_leader():
            manifest, own = Manifest.read(told["manifest"]), jax.process_index()
            logs = [map_log(path) for path in files]
            origin, rows = manifest.layout.from_origin, _rows_of(own, manifest.rows)
            parts = [_part(log.steps, rows, origin) for log in logs]
            is_same = fingerprint(parts) == told["digests"][own]
        if hosts.anywhere(not is_same):
            raise InputError("the hosts differ in their data; give each the same imported logs")
    return manifest, logs


def shard_tasks(logs: Sequence[Log], manifest: Manifest) -> Dataset:
    """As `stack_tasks`, but each device gets only its own rows."""
    devices = mesh.make_mesh(1, 1, every_device=True)
    sharding = NamedSharding(devices, mesh.BY_LOGGED_ROW)
    tasks = [index_task(log.steps, manifest.problem.limit) for log in logs]
    origin = None if hosts.is_leader() else manifest.layout.from_origin
    each = -(-manifest.rows // devices.size)

    def of_device(number: int, device: jax.Device) -> tuple[Transition, np.ndarray]:
        rows = slice(number * each, (number + 1) * each)
        parts = [(_part(task.steps, rows, origin), task.spent[rows]) for task in tasks]
        return jax.device_put(jax.tree.map(lambda *x: pad_and_stack(x, each), *parts), device)

    def joined(*parts: jax.Array) -> jax.Array:
        shape = len(logs), each * devices.size, *parts[0].shape[2:]
        return jax.make_array_from_single_device_arrays(shape, sharding, list(parts))

    local = [x for x in enumerate(jax.devices()) if x[1] in jax.local_devices()]
    steps, spent = jax.tree.map(joined, *(of_device(*x) for x in local))
    small = jax.tree.map(lambda *x: pad_and_stack(x), *(task[2:] for task in tasks))
    return Dataset(steps, spent, *mesh.place(small, devices))


def _rows_of(process: int, rows: int) -> np.ndarray:
    """The numbers of the rows that a host's devices hold."""
    is_own = [device.process_index == process for device in jax.devices()]
    return np.flatnonzero(np.repeat(is_own, -(-rows // len(is_own))))


def _part(
    steps: Transition,
    rows: slice | np.ndarray,
    from_origin: Callable[..., np.ndarray] | None = None,
) -> Transition:
    rows = rows if isinstance(rows, slice) else rows[rows < len(steps.reward)]
    part = Transition(*(x[rows] for x in steps))
    if from_origin is None:
        return part
    return part._replace(obs=from_origin(part.obs), next_obs=from_origin(part.next_obs))
