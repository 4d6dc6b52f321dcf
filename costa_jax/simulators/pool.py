"""A worker process for each core, among which the rows of a batch are dealt.

Not `AsyncVectorEnv`, which needs a process for every copy, and cannot start another interpreter.
"""

import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from costa_jax.datasets.limit import Limit
from costa_jax.errors import InputError
from costa_jax.simulators.gymnasium_spec import GymnasiumSpec

# Run as a plain script, the worker would let its neighbours, such as gym.py, shadow modules.
_START = "import runpy, sys; del sys.path[0]; runpy.run_path(sys.argv[1], run_name='__main__')"
_WORKER = Path(__file__).with_name("worker.py")
_GUARD = Path(__file__).with_name("guard.py")
_PULSES = 10  # Heartbeats per timeout.
_CLOSING_SECONDS = 2
_LONGEST_CAUSE = 200


def count_cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Worker:
    """One process, under a guard. What it prints goes to a file, which is kept if it fails."""

    def __init__(self, spec: GymnasiumSpec, python: str) -> None:
        self._spec = spec
        self._failed = False
        self._status: int | None = None
        variables = {"OMP_NUM_THREADS": "1", **os.environ}
        if spec.python is not None:  # These variables would give another interpreter our packages.
            variables = {x: variables[x] for x in variables.keys() - {"PYTHONPATH", "PYTHONHOME"}}
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(spec.timeout)
        self._replies = self._socket.makefile("rb")
        prefix = f"costa-{spec.name}-"
        with theirs, tempfile.NamedTemporaryFile(prefix=prefix, suffix=".log", delete=False) as log:
            self._log = Path(log.name)
            guard = (sys.executable, "-I", "-S", _GUARD, os.getpid(), _CLOSING_SECONDS)
            worker = (python, "-u", "-c", _START, _WORKER, theirs.fileno(), spec.timeout / _PULSES)
            self._guard = subprocess.Popen(
                list(map(str, (*guard, theirs.fileno(), *worker))),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=variables,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C must not end it while work is still being saved.
            )

    def ask(self, request: str, *arguments: object) -> None:
        with suppress(OSError):  # `answer` finds out why.
            self._socket.sendall(pickle.dumps((request, arguments), protocol=4))

    def answer(self) -> Any:
        kind = "alive"
        try:
            while kind == "alive":
                kind, content = pickle.load(self._replies)
        except TimeoutError:
            seconds = f"{self._spec.timeout:g} seconds"
            raise self._failure(f"hung for {seconds}; if it is only slow, raise timeout=") from None
        except (EOFError, OSError, pickle.UnpicklingError):
            raise self._failure(f"died ({self._cause_of_death()})") from None
        if kind == "refused":
            raise InputError(f"simulator {self._spec.name} cannot be used: {_brief(content)}")
        if kind == "raised":
            raise self._failure(f"failed ({_brief(content)})")
        return content

    def hang_up(self) -> None:
        """Disconnect. The worker then closes its environments and ends, or its guard kills it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._guard.terminate()

    def close(self) -> None:
        self._wait()
        self._replies.close()
        self._socket.close()
        if not self._failed:
            self._log.unlink(missing_ok=True)

    def _wait(self) -> int:
        """The exit status, once all that it started has ended too."""
        if self._status is None:
            self.hang_up()
            self._status = int(self._guard.communicate()[0] or self._guard.returncode)
        return self._status

    def _cause_of_death(self) -> str:
        if (status := self._wait()) < 0:
            return f"signal {-status}: {signal.strsignal(-status)}"
        last = self._log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        return f"status {status}" + f", after printing {_brief(last)!r}" * bool(last)

    def _failure(self, what: str) -> InputError:
        self._failed = bool(self._log.stat().st_size)
        output = f"; its output is in {self._log}" * self._failed
        return InputError(f"simulator {self._spec.name} {what}{output}")


def _brief(text: str) -> str:
    return " ".join(text.split())[:_LONGEST_CAUSE]


class Pool:
    """The workers of one simulator. They start when first needed, and anew after a failure."""

    def __init__(self, spec: GymnasiumSpec, file: Path | None) -> None:
        self.cores = count_cores()
        self.lock = threading.RLock()  # Held for whole episodes, whose state the workers keep.
        self._spec = spec
        self._python = _interpreter(spec, file)
        self._source = str(file.resolve()) if file else _pickled(spec)
        self._workers: list[Worker] = []
        self._busy = 0  # How many workers share the present batch.
        self.facts: dict[str, Any] = {}
        weakref.finalize(self, _close, self._workers)
        self._hire(1)

    def reset(
        self,
        seeds: Sequence[int | None],
        tasks: Sequence[int],
        renders: bool,
        origin: Sequence[float] = (),
    ) -> np.ndarray:
        """Reset each row that has a seed, and return the records [row, width] of `worker.Slot`."""
        self._hire(min(self.cores, len(seeds)))
        self._busy = min(self.cores, len(seeds))
        shares = [(seeds[x], tasks[x], renders, origin) for x in self._shares]
        return self._gather(self._call("reset", shares), len(seeds))

    def step(self, actions: np.ndarray) -> np.ndarray:
        """Step with actions in the simulator's units, and return the records. NaN rows rest."""
        shares = [(actions[x].astype(np.float32).tobytes(),) for x in self._shares]
        return self._gather(self._call("step", shares), len(actions))

    def pictures(self) -> list[Image.Image]:
        """A picture of each row. They must have been reset with `renders`."""
        answers = self._call("pictures", [()] * self._busy)
        rows = range(sum(map(len, answers)))
        return [Image.frombytes("RGB", *answers[x % self._busy][x // self._busy]) for x in rows]

    def ask_first(self, request: str, *arguments: object) -> Any:
        """The first worker's answer."""
        return self._call(request, [arguments])[0]

    def hang_up(self) -> None:
        """Make any call that is under way, in another thread, fail at once."""
        for worker in list(self._workers):
            worker.hang_up()

    def close(self) -> None:
        _close(self._workers)

    @property
    def _shares(self) -> list[slice]:
        """Each worker's rows. Neighbours share a task and its speed, so they are dealt in turn."""
        return [slice(first, None, self._busy) for first in range(self._busy)]

    def _gather(self, answers: list[bytes], rows: int) -> np.ndarray:
        records = np.empty((rows, sum(map(len, answers)) // 4 // rows), np.float32)
        for share, answer in zip(self._shares, answers, strict=True):
            records[share] = np.frombuffer(answer, np.float32).reshape(-1, records.shape[1])
        return records

    def _hire(self, count: int) -> None:
        spec = self._spec
        first = len(self._workers)
        self._workers += [Worker(spec, self._python) for _ in range(first, count)]
        path = list(map(str, sys.path)) if spec.python is None else None
        load = (spec.name, self._source, path, Limit.of(spec.cost_limit).names)
        for facts in self._call("load", [load] * (count - first), first):
            self.facts = self.facts or facts
            if facts != self.facts:
                self.close()
                raise InputError(
                    f"{spec.name} has other tasks or spaces each time that its file is run; "
                    "give any random draw in it a seed"
                )

    def _call(
        self, request: str, arguments: Sequence[tuple[Any, ...]], first: int = 0
    ) -> list[Any]:
        workers = self._workers[first : first + len(arguments)]
        if len(workers) < len(arguments):
            raise InputError(f"simulator {self._spec.name} has stopped; reset it")
        try:
            for worker, own in zip(workers, arguments, strict=True):
                worker.ask(request, *own)
            return [worker.answer() for worker in workers]
        except BaseException:  # Answers that are still on their way would pass for later ones.
            self.close()
            raise


def _close(workers: list[Worker]) -> None:
    for worker in workers:
        worker.hang_up()
    while workers:
        workers.pop().close()


def _interpreter(spec: GymnasiumSpec, file: Path | None) -> str:
    if spec.python is None:
        return sys.executable
    if file is None:
        raise InputError(
            f"{spec.name} has another interpreter, which must read it from a file; "
            "give register_environment the file's path"
        )
    if (found := shutil.which(Path(spec.python).expanduser())) is None:
        raise InputError(f"{spec.name}: there is no interpreter at {spec.python}; set python=")
    return str(Path(found).absolute())  # Not `resolve`, which would leave a virtual environment.


def _pickled(spec: GymnasiumSpec) -> bytes:
    """The spec, pickled with Gymnasium's registry, whose ids `make` may use."""
    import cloudpickle
    import gymnasium

    try:
        return cloudpickle.dumps((spec, dict(gymnasium.registry)))
    except Exception as error:  # Pickling runs the user's code, which may raise anything.
        raise InputError(
            f"{spec.name} cannot be sent to other processes ({_brief(str(error))}); "
            "define it in a file, and give register_environment the file's path"
        ) from error
