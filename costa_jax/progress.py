"""Progress bars and notices. They go to standard error, which keeps standard output for results."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress
from rich.console import Console

_LOG_SECONDS = 60
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def notify(message: str) -> None:
    _console.print(message)


@contextmanager
def progress_bar(title: str, total: int, done: int = 0) -> Iterator[Callable[[int, str], None]]:
    """Show a bar, and yield `update(done, note)` to move it. Without a `title` it is hidden."""
    columns = (
        progress.TextColumn("{task.description:<16}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
    )
    hidden = threading.current_thread() is not threading.main_thread()  # Bars would collide.
    off = hidden or not title
    bar = progress.Progress(*columns, console=_console, redirect_stdout=False, disable=off)
    with bar:
        job = bar.add_task(title, total=total, completed=done, note="")
        logged_at = time.monotonic()

        def update(done: int, note: str) -> None:
            nonlocal logged_at
            bar.update(job, completed=done, note=note)
            # A log file gets the bar only when it is full.
            is_logged = title and (hidden or not _console.is_terminal)
            if is_logged and time.monotonic() - logged_at > _LOG_SECONDS:
                notify(f"{title}: {done / total:.0%} {note}")
                logged_at = time.monotonic()

        yield update
