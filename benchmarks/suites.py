"""The companions on others' benchmarks. Each seed has a record, and resumes if it has none."""

import argparse

from records import WORK, recorded

import costa_jax
from costa_jax.companions.suites import SUITES
from costa_jax.report.tables import print_demo

COMPANION_OF = {suite: companion for companion, suites in SUITES.items() for suite in suites}


def measure(suite: str, seed: int) -> list[dict[str, object]]:
    folder = WORK / "suites" / f"{suite}-seed{seed}"
    return costa_jax.run_demo(COMPANION_OF[suite], folder, seed=seed, seeds=1, suite=suite)["rows"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=COMPANION_OF, default=COMPANION_OF)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    for suite in arguments.suites:
        records = [recorded(f"suites/{suite}-seed{x}", measure, suite, x) for x in arguments.seeds]
        print_demo({"demo": suite, "preset": "cpu", "rows": [row for x in records for row in x]})


if __name__ == "__main__":
    main()
