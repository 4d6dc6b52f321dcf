"""DICG in the published game of predator-prey, and on our Ant as four agents."""

from typing import Any

from records import WORK, print_ranges, recorded, run_parts

import costa_jax
from costa_jax.train.folder import Folder

HERE, SEEDS = WORK / "multi-agent", (0, 1, 2)


def measure_published() -> dict[str, Any]:
    costa_jax.train_team(HERE / "published", preset="paper")
    team = costa_jax.load_team(HERE / "published")
    curve = {row["step"]: row["return"] for row in Folder(HERE / "published").read_metrics()}
    return {
        "greedy": team.evaluate(500),
        "sampled": team.evaluate(500, sampled=True),
        "curve": curve,
    }


def published() -> None:
    record = recorded("multi-agent-published", measure_published)
    figures = ("step", "return", "length")
    print_ranges({name: [{x: record[name][x] for x in figures}] for name in ("greedy", "sampled")})


def measure_ant(seed: int) -> dict[str, dict[str, float]]:
    """Task 0 of ant-dir pays for speed along its heading."""
    figures = {}
    for name, steps in (("untrained", 1), ("trained", 500_000)):
        out = HERE / f"ant-{name}-seed{seed}"
        costa_jax.train_team(out, env="ant-dir-safe", preset="cpu", seed=seed, steps=steps)
        results = costa_jax.load_team(out).evaluate(50)
        figures[name] = {x: results[x] for x in ("return", "cost", "length")}
    return figures


def ant() -> None:
    records = [recorded(f"multi-agent-ant-seed{seed}", measure_ant, seed) for seed in SEEDS]
    print_ranges({name: [record[name] for record in records] for name in records[0]})


if __name__ == "__main__":
    run_parts(__doc__, published, ant)
