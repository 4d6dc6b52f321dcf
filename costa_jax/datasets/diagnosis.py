"""Saying when logs cannot teach what is asked of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from costa_jax.datasets.episodes import EpisodeTable
from costa_jax.datasets.limit import Limit, within
from costa_jax.datasets.storage import Log


def diagnose(
    files: Sequence[Path], logs: Sequence[Log], limit: Limit, imitates: bool
) -> Iterator[str]:
    """A line for each fault of the tasks' logs. A learner that `imitates` copies episodes."""
    for path, log in zip(files, logs, strict=True):
        table = EpisodeTable.of(log.steps)
        dearest = limit.load(table.costs)[table.imitable(limit)].max()
        if imitates and not within(dearest, limit.total):
            yield (
                f"{path} has few or no episodes within the cost limit of {limit}; "
                f"imitating its cheapest, which cost up to {dearest:g}."
            )
