import os
import signal
import threading
import time

import pytest

from costa_jax.signals import Terminated, deferred_stop, map_in_threads


def fail():
    raise ValueError("the cause")


@pytest.mark.parametrize(
    ("upset", "error"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGINT), KeyboardInterrupt),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), Terminated),
        (fail, ValueError),
    ],
)
def test_threads_are_asked_to_stop_by_a_signal_or_by_one_that_fails(upset, error):
    started, asked = threading.Barrier(2), []

    def work(item):
        with deferred_stop() as request:
            started.wait()
            if item == "upsets":
                return upset()
            deadline = time.monotonic() + 30
            while not request and time.monotonic() < deadline:
                time.sleep(0.01)
            asked.append(bool(request))

    with pytest.raises(error):
        map_in_threads(work, ["trains", "upsets"], 2)
    assert asked == [True]
