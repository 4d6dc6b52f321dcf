"""Putting off Ctrl-C and SIGTERM until the work in hand is saved."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn


class Terminated(SystemExit):
    """SIGTERM, as a preempted machine sends. Uncaught, it ends the program in silence."""


@dataclass
class StopRequest:
    signal: int = 0

    def __bool__(self) -> bool:
        return bool(self.signal)

    def stop(self) -> NoReturn:
        raise KeyboardInterrupt if self.signal == signal.SIGINT else Terminated(143)


_of_parent: ContextVar[StopRequest] = ContextVar("request")


@contextmanager
def deferred_stop() -> Iterator[StopRequest]:
    """Yield a request that a signal makes true, and stop on leaving. A second Ctrl-C is at once."""
    request = _of_parent.get(StopRequest())

    def note(number: int, _: object) -> None:
        if number == request.signal == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal = number

    previous = {}
    if threading.current_thread() is threading.main_thread():  # No other may have handlers.
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) != signal.SIG_IGN:
                previous[number] = signal.signal(number, note)
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if request:
        request.stop()


def map_in_threads(work: Callable[[Any], Any], items: Iterable[Any], threads: int) -> list[Any]:
    """A signal, or one item's error, asks every `deferred_stop` within the work to stop."""
    with (
        deferred_stop() as request,
        ThreadPoolExecutor(threads, initializer=_of_parent.set, initargs=(request,)) as pool,
    ):
        jobs = [pool.submit(work, item) for item in items]
        try:
            for job in as_completed(jobs):
                job.result()
        except BaseException:
            request.signal = request.signal or signal.SIGTERM
            pool.shutdown(cancel_futures=True)
            raise
    return [job.result() for job in jobs]
