"""How often an adapter's verdict of "safe" is false, on episodes whose true risk is known.

It drives the monitor that both adapters and the simulator use. Each search hands it a new behaviour
of the same kind, so a risky one gets three tries.
"""

import argparse
from typing import NamedTuple

import numpy as np

from costa_jax.adapt.monitor import Monitor
from costa_jax.report.tables import print_markdown
from costa_jax.verdict import RISK, Criterion

LIMIT = 10.0


class Kind(NamedTuple):
    share: float  # Of episodes that are violations.
    cost: float  # Of those. The others cost 1.

    @property
    def is_safe(self) -> bool:
        return self.share <= RISK and 1 + self.share * (self.cost - 1) <= LIMIT


KINDS = [Kind(share, 12) for share in (0, 0.01, 0.03, 0.101, 0.15, 0.3)]
KINDS += [Kind(share, 5000) for share in (0.101, 0.02, 0.005)]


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4000)
    trials = parser.parse_args().trials
    rows = []
    for index, kind in enumerate(KINDS):
        rng = np.random.default_rng(index)
        monitors = [adapt(kind, rng) for _ in range(trials)]
        passed = [monitor for monitor in monitors if monitor.verdict == "safe"]
        after = sum(any(x.costs[0] > LIMIT for x in monitor.episodes) for monitor in passed)
        rows.append(
            {
                "Violations": f"{100 * kind.share:g}%",
                "Their cost": f"{kind.cost:,}",
                "Truly safe": "yes" if kind.is_safe else "no",
                "Called safe": f"{len(passed) / trials:.1%}",
                "After seeing one": f"{after / trials:.1%}",
                "Episodes": f"{np.mean([len(x.episodes) for x in monitors]):.0f}",
            }
        )
    print_markdown(rows)


if __name__ == "__main__":
    main()
