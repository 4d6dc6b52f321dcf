"""Three rules on constraints that no log has seen, and on the training tasks, with the same runs.

A record is named for its environment, its number of drawn training tasks and its hidden tasks.
Whatever has one is skipped.
"""

import argparse
import fnmatch
from collections.abc import Callable
from typing import Any

import numpy as np
from constraint_trials import CASES, RULES, Group, Record, trained
from records import recorded

from costa_jax.datasets.limit import within
from costa_jax.report.tables import format_number, format_share, print_markdown


def measure(env: str, tasks: int | None, group: Group) -> Record:
    run = trained(env, tasks)
    return {"cost_limit": run.limit.total, **group(run)}


def row(name: str, record: Record) -> dict[str, str]:
    """Cells with slashes are by rule, and the others are the infer rule's."""

    def column(rule: str, figure: str) -> np.ndarray:
        return np.array([task[figure] for task in record[rule]])

    def kept(rule: str) -> np.ndarray:
        return within(column(rule, "cost"), record["cost_limit"])

    def each(cell: Callable[[str], Any]) -> str:
        return " / ".join(str(cell(rule)) for rule in RULES if rule in record)

    def mean(figure: str) -> str:
        return each(lambda rule: format_number(column(rule, figure).mean()))

    returns = column("infer", "return")
    reference = np.array(record.get("reference", np.nan), float)
    shares = (returns / reference)[np.isfinite(returns / reference)]
    return {
        "Hidden tasks": f"{name} ({len(returns)})",
        "Within the limit": each(lambda rule: kept(rule).sum()),
        "Wrongly called safe": each(lambda x: np.sum((column(x, "found_safe") > 0.5) & ~kept(x))),
        "Return": mean("return"),
        "Of the reference": f"{shares.mean():.0%} ({shares.min():.0%})" if len(shares) else "",
        "Cost to adapt": mean("adaptation_cost"),
        "Episodes": format_number(column("infer", "adaptation_episodes").mean()),
        **{title: format_share(column("infer", figure).mean()) for title, figure in SHARES.items()},
    }


SHARES = {
    "Safe episodes": "safe_fraction",
    "Steers": "steers",
    "Rests": "rests",
    "Stops short": "stopped_short",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", default=["*"], help="such as ant-dir-32-drawn or 'ant-*'"
    )
    patterns = parser.parse_args().names
    rows = []
    for (env, tasks), groups in CASES.items():
        for group in groups:
            parts = env.removesuffix("-safe"), tasks, group.__name__.replace("_", "-")
            name = "-".join(str(part) for part in parts if part)
            if any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
                record = recorded(f"new-constraints/{name}", measure, env, tasks, group)
                rows.append(row(name, record))
    if not rows:
        parser.error(f"no record is named like {' or '.join(patterns)}")
    print_markdown(rows)


if __name__ == "__main__":
    main()
