"""Training on several hosts, each of which runs the same program. On one host it does nothing."""

import hashlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import jax
import numpy as np
from jax._src import compiler, distributed
from jax.experimental import multihost_utils

from costa_jax.errors import InputError, first_line
from costa_jax.trees import PyTree


def join(
    coordinator: str | None,
    processes: int | None,
    index: int | None,
    bind: str | None,
    seconds: float,
) -> None:
    """Connect to the other hosts. Without an address, JAX asks the cluster that it runs in.

    Process 0 listens on `bind`, or else on the coordinator's own address.
    """
    advice = "give --coordinator, --processes and --process-id"
    if coordinator and (processes is None or index is None):
        raise InputError(f"the hosts are not counted; {advice}")
    if processes is not None and index is not None and index not in range(processes):
        raise InputError(f"--process-id must be from 0 to {processes - 1}, not {index}")
    # Our deadline must pass first, since JAX's own timeouts end in a crash dump.
    later = int(2 * seconds) + 10
    with _deadline(seconds, "not all hosts joined"):
        try:
            jax.distributed.initialize(
                coordinator,
                processes,
                index,
                cluster_detection_method="deactivate" if coordinator else None,
                coordinator_bind_address=bind or coordinator,
                initialization_timeout=later,
                heartbeat_timeout_seconds=later,
            )
        except ValueError as error:
            raise InputError(f"cannot join the other hosts ({error}); {advice}") from error
        jax.devices()  # Waits for the others' devices.
    _keep_own_programs()


def _keep_own_programs() -> None:
    """JAX lets only process 0 write the compile cache, and has no setting to change that.

    That guards against two writers of one file, so here each process gets its own folder.
    """
    cache = jax.config.values["jax_compilation_cache_dir"]
    if not cache or not (index := distributed.global_state.process_id):
        return
    jax.config.update("jax_compilation_cache_dir", f"{cache}/process{index}")
    write = compiler._cache_write

    def write_as_leader(*arguments: Any, **keywords: Any) -> None:
        distributed.global_state.process_id = 0
        try:
            write(*arguments, **keywords)
        finally:
            distributed.global_state.process_id = index

    compiler._cache_write = write_as_leader


def is_leader() -> bool:
    """Whether this is process 0, which alone writes files."""
    return jax.process_index() == 0


@contextmanager
def together(what: str, seconds: float) -> Iterator[None]:
    """Work that needs every host. If one stalls or is lost, this process says so and ends."""
    if jax.process_count() == 1:
        yield
        return
    with _deadline(seconds, f"another host stalled during {what}: nothing came"):
        try:
            yield
        except jax.errors.JaxRuntimeError as error:
            _give_up(f"{what} failed, perhaps because another host was lost ({first_line(error)})")


def check_same(facts: Mapping[str, object]) -> None:
    """Refuse to go on unless all hosts have the same `facts`. The error names the key."""
    if jax.process_count() == 1:
        return
    for name, fact in facts.items():
        digest = np.frombuffer(hashlib.sha256(repr(fact).encode()).digest(), np.uint8)
        if (multihost_utils.process_allgather(digest) != digest).any():
            raise InputError(f"the hosts differ in their {name}")


def broadcast(text: str) -> str:
    """Process 0's text, on every host."""
    data = np.frombuffer(text.encode(), np.uint8)
    size = multihost_utils.broadcast_one_to_all(len(data))
    data = multihost_utils.broadcast_one_to_all(data if is_leader() else np.zeros(size, np.uint8))
    return data.astype(np.uint8).tobytes().decode()


def anywhere(holds: bool) -> bool:
    return holds if jax.process_count() == 1 else multihost_utils.process_allgather(holds).any()


def fetch(tree: PyTree) -> PyTree:
    """A copy on this host of arrays that may be spread over all."""
    if jax.process_count() > 1:
        tree = multihost_utils.process_allgather(tree, tiled=True)
    return copy_here(tree)


def copy_here(tree: PyTree) -> PyTree:
    # On a CPU a view would share its memory with an array that is about to be donated.
    return jax.tree.map(np.array, jax.device_get(tree))


@contextmanager
def _deadline(seconds: float, fault: str) -> Iterator[None]:
    timer = threading.Timer(seconds, _give_up, [f"{fault} in {seconds:g} s (loop.stall_seconds)"])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _give_up(cause: str) -> NoReturn:
    print(f"costa: {cause}; start all hosts again to resume", file=sys.stderr, flush=True)
    # Nothing interrupts a blocked collective, and an orderly exit would wait for the others too.
    os._exit(1)
