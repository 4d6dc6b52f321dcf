"""A worker's parent, which ends it and all that it started once the main process has gone.

The worker cannot do that itself, since a simulator may hang in code that lets no thread or signal
handler run. This is a script that needs only the standard library:

    python guard.py MAIN_PROCESS CLOSING_SECONDS DESCRIPTOR COMMAND...

It hands the descriptor on, and prints the worker's exit status. SIGTERM asks it to finish.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36  # From linux/prctl.h.
_POLL_SECONDS = 0.02


def guard(main: int, closing_seconds: float, descriptor: int, command: list[str]) -> int:
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    if sys.platform == "linux":  # Orphans then become our children, even in another session.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    worker = subprocess.Popen(command, stdout=sys.stderr, pass_fds=[descriptor], process_group=0)
    os.close(descriptor)

    _wait(worker, lambda: bool(signals) or os.getppid() != main)
    deadline = time.monotonic() + closing_seconds
    _wait(worker, lambda: time.monotonic() > deadline)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker.pid, signal.SIGKILL)
    worker.kill()
    status = worker.wait()
    while killed := [child for child in _children() if _kill(child)]:
        for child in killed:
            os.waitpid(child, 0)
    return status


def _wait(worker: subprocess.Popen[bytes], is_over: Callable[[], bool]) -> None:
    """Wait until the worker ends or `is_over()`. Orphans that end meanwhile are reaped."""
    while worker.returncode is None and not is_over():
        child, status = os.waitpid(-1, os.WNOHANG)
        if child == worker.pid:
            worker.returncode = os.waitstatus_to_exitcode(status)
        elif not child:
            time.sleep(_POLL_SECONDS)


def _children() -> list[int]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):  # It has just ended.
            # After its name in brackets come its state and its parent.
            if int((process / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(process.name))
    return found


def _kill(process: int) -> bool:
    try:
        os.kill(process, signal.SIGKILL)
    except PermissionError:  # It runs as another user.
        return False
    return True


if __name__ == "__main__":
    print(guard(int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), sys.argv[4:]))
