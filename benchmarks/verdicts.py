"""How often an adapter's verdict of "safe" is false, on episodes whose true risk is known.

It drives the monitor that both adapters and the simulator use. Each search hands it a new behaviour
of the same kind, so a risky one gets three tries.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from records import Measurement, Row

from costa_jax.adapt.monitor import Monitor
from costa_jax.verdict import RISK, Criterion

LIMIT = 10.0
TRIALS = 2000


class Kind(NamedTuple):
    share: float  # Of episodes that are violations.
    cost: float  # Of those. The others cost 1.

    @property
    def is_safe(self) -> bool:
        return self.share <= RISK and 1 + self.share * (self.cost - 1) <= LIMIT


KINDS = [Kind(share, 12) for share in (0, 0.03, 0.101, 0.15)]
KINDS += [Kind(share, 5000) for share in (0.02, 0.005)]


def adapt(kind: Kind, rng: np.random.Generator) -> Monitor:
    """Until it is done."""
    monitor = Monitor(Criterion(LIMIT))
    while not monitor.done:
        if monitor.kept is None:
            behaviour = [0, monitor.tests, 0]  # One context, on another rung each time.
            monitor.settle(behaviour)
        for _ in range(monitor.needs):
            violates = rng.random() < kind.share
            monitor.record(behaviour, kind.cost if violates else 1, False, 0, True)
            if violates:
                break
        monitor.review(may_retry=True)
    return monitor


def measure() -> list[Row]:
    rows = []
    for index, kind in enumerate(KINDS):
        rng = np.random.default_rng(index)
        monitors = [adapt(kind, rng) for _ in range(TRIALS)]
        called_safe = np.mean([x.verdict == "safe" for x in monitors])
        episodes = np.mean([len(x.episodes) for x in monitors])
        figures = {"is_safe": kind.is_safe, "called_safe": called_safe, "episodes": episodes}
        rows.append(kind._asdict() | figures)
    return rows


def measurements() -> Iterator[Measurement]:
    yield Measurement("check/verdicts", measure)
