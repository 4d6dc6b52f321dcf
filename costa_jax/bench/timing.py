"""Timing work fairly: compiled first, warmed up, waited for, and in turns."""

import statistics
from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any, NamedTuple, Self

from costa_jax.progress import progress_bar
from costa_jax.runs.memory import peak_bytes


class Work(NamedTuple):
    """Something to time. `run` waits for its result, and returns how many units it did."""

    unit: str
    run: Callable[[], float]
    flops_per_unit: float | None = None
    compile_seconds: float | None = None
    memory_bytes: int | None = None  # The compiled program's inputs, outputs and temporaries.

    @classmethod
    def compile(
        cls,
        unit: str,
        lower: Callable[[], Any],
        run: Callable[[Any], float],
        count_flops: Callable[[], float | None] = lambda: None,
    ) -> Self:
        """Work that calls `run(compiled program)`. The compile time includes tracing."""
        start = perf_counter()
        compiled = lower().compile()
        seconds = perf_counter() - start
        return cls(unit, lambda: run(compiled), count_flops(), seconds, peak_bytes(compiled))


def time_in_turns(works: Mapping[str, Work], repeats: int) -> dict[str, dict[str, Any]]:
    """Each work's figures over `repeats` rounds, after one that is not timed.

    A machine's speed drifts, and taking turns lets the drift fall on all alike.
    """
    rates: dict[str, list[float]] = {name: [] for name in works}
    with progress_bar("time", repeats + 1) as update:
        for done in range(repeats + 1):
            for name, work in works.items():
                start = perf_counter()
                rates[name].append(work.run() / (perf_counter() - start))
            update(done + 1, "")
    return {name: _figures(work, rates[name][1:]) for name, work in works.items()}


def _figures(work: Work, rates: list[float]) -> dict[str, Any]:
    median = statistics.median(rates)
    return {
        "unit": work.unit,
        "per_second": median,
        "slowest": min(rates),
        "fastest": max(rates),
        "compile_seconds": work.compile_seconds,
        "memory_bytes": work.memory_bytes,
        "flops_per_second": work.flops_per_unit and work.flops_per_unit * median,
    }
