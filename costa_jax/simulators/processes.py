"""Worker processes, and the messages to them.

Not `AsyncVectorEnv`, which needs a process for every copy, and cannot start another interpreter.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from costa_jax.errors import InputError

# Run as a plain script, the worker would let its neighbours, such as gym.py, shadow modules.
_START = "import runpy, sys; del sys.path[0]; runpy.run_path(sys.argv[1], run_name='__main__')"
_WORKER = Path(__file__).with_name("worker.py")
_GUARD = Path(__file__).with_name("guard.py")
_PULSES = 10  # Heartbeats per timeout.
_CLOSING_SECONDS = 2
_LONGEST_CAUSE = 200
LONG_TIMEOUT = 1200.0  # Seconds, where a user has no way to set it.


class Worker:
    """One process, under a guard. What it prints is written to a file if it fails."""

    def __init__(self, python: str, timeout: float, variables: Mapping[str, str]) -> None:
        self.loaded: set[int] = set()  # The numbers of the servers that it holds.
        self._timeout = timeout
        self._status: int | None = None
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(timeout)
        self._replies = self._socket.makefile("rb")
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (`close` closes it)
        with theirs:
            guard = (sys.executable, "-I", "-S", _GUARD, os.getpid(), _CLOSING_SECONDS)
            worker = (python, "-u", "-c", _START, _WORKER, theirs.fileno(), timeout / _PULSES)
            self._guard = subprocess.Popen(
                list(map(str, (*guard, theirs.fileno(), *worker))),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=self._output,
                env=variables,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C must not end it while work is still being saved.
            )

    def ask(self, server: int, request: str, *arguments: object) -> None:
        with suppress(OSError):  # `answer` finds out why.
            self._socket.sendall(pickle.dumps((server, request, arguments), protocol=4))

    def answer(self, name: str) -> Any:
        """An error blames the simulator of this `name`."""
        kind = "alive"
        try:
            while kind == "alive":
                kind, content = pickle.load(self._replies)
        except TimeoutError:
            hung = f"hung for {self._timeout:g} seconds; if it is only slow, raise timeout="
            raise self._failure(name, hung) from None
        except (EOFError, OSError, pickle.UnpicklingError):
            raise self._failure(name, f"died ({self._cause_of_death()})") from None
        if kind == "refused":
            raise InputError(f"simulator {name} cannot be used: {brief(content)}")
        if kind == "raised":
            raise self._failure(name, f"failed ({brief(content)})")
        return content

    def hang_up(self) -> None:
        """Disconnect. The worker then closes its environments and ends, or its guard kills it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._guard.terminate()

    def close(self) -> None:
        self._wait()
        for part in (self._replies, self._socket, self._output):
            part.close()

    def _wait(self) -> int:
        """The exit status, once all that it started has ended too."""
        if self._status is None:
            self.hang_up()
            self._status = int(self._guard.communicate()[0] or self._guard.returncode)
        return self._status

    def _printed(self) -> bytes:
        self._output.seek(0)
        return self._output.read()

    def _cause_of_death(self) -> str:
        if (status := self._wait()) < 0:
            return f"signal {-status}: {signal.strsignal(-status)}"
        last = self._printed().decode(errors="replace").strip().rpartition("\n")[2]
        return f"status {status}" + f", after printing {brief(last)!r}" * bool(last)

    def _failure(self, name: str, what: str) -> InputError:
        if not (printed := self._printed()):
            return InputError(f"simulator {name} {what}")
        with tempfile.NamedTemporaryFile(prefix="costa-", suffix=".log", delete=False) as log:
            log.write(printed)
        return InputError(f"simulator {name} {what}; its output is in {log.name}")


class Workers:
    """Processes of one interpreter. They start when first needed, and anew after a failure."""

    def __init__(self, timeout: float, python: str | None = None, **variables: str) -> None:
        self.lock = threading.RLock()  # Held for whole episodes, whose state the workers keep.
        self.running: list[Worker] = []
        self._python = python
        self._timeout = timeout
        self._variables = variables
        weakref.finalize(self, _close, self.running)

    @property
    def path(self) -> list[str] | None:
        """Where they find modules. Another interpreter keeps to its own."""
        return None if self._python else list(map(str, sys.path))

    def hire(self, count: int) -> list[Worker]:
        variables = {"OMP_NUM_THREADS": "1", **os.environ, **self._variables}
        if self._python:  # These variables would give another interpreter our packages.
            variables = {x: variables[x] for x in variables.keys() - {"PYTHONPATH", "PYTHONHOME"}}
        while len(self.running) < count:
            self.running.append(Worker(self._python or sys.executable, self._timeout, variables))
        return self.running[:count]

    def call(self, name: str, requests: Mapping[Worker, Sequence[Any]]) -> list[Any]:
        """Each one's answer to its server's number, request and arguments. They work at once."""
        try:
            for worker, request in requests.items():
                worker.ask(*request)
            return [worker.answer(name) for worker in requests]
        except BaseException:  # Answers that are still on their way would pass for later ones.
            self.close()
            raise

    def hang_up(self) -> None:
        """Make any call that is under way, in another thread, fail at once."""
        for worker in list(self.running):
            worker.hang_up()

    def close(self) -> None:
        _close(self.running)


def brief(text: str) -> str:
    return " ".join(text.split())[:_LONGEST_CAUSE]


def _close(workers: list[Worker]) -> None:
    for worker in workers:
        worker.hang_up()
    while workers:
        workers.pop().close()
