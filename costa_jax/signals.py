"""Putting off Ctrl-C and SIGTERM until the work in hand is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn


class Terminated(SystemExit):
    """SIGTERM, as a preempted machine sends. Uncaught, it ends the program in silence."""


@dataclass
class StopRequest:
    signal: int = 0

    def __bool__(self) -> bool:
        return bool(self.signal)

    def stop(self) -> NoReturn:
        raise KeyboardInterrupt if self.signal == signal.SIGINT else Terminated(143)


@contextmanager
def deferred_stop() -> Iterator[StopRequest]:
    """Yield a request that a signal makes true, and stop on leaving. A second Ctrl-C is at once."""
    request = StopRequest()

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
