"""How well a run's levels are estimated from its logs, and whether the exported one is safe.

The truth of an estimate is what the simulator's episodes give.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jobs import DATA, close_simulator, train
from records import PUBLISHED, Measurement

import costa_jax
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.runs.restored import Run

NAMES = [*PUBLISHED, "ball-circle", "car-circle", "go1", "rover", "reactor"]
EPISODES = 50
Record = dict[str, Any]


def simulate(run: Run) -> list[list[Record]]:
    """The true figures [level][task]."""
    evaluator = Evaluator.open(run, False, None, "auto", {})
    contexts = np.mean(evaluator.agent.offline_contexts, axis=1)[:, None, None]
    choices = (
        costa_jax.Choice(contexts, np.full((1, 1, 1), boldness, np.float32))
        for boldness in evaluator.agent.ladder.boldness
    )
    return [
        evaluator.rows(evaluator.score("truth", x, evaluator.keys[1], EPISODES)) for x in choices
    ]


def measure(name: str) -> Record:
    run = train(name)
    check = costa_jax.check_run(run, data=DATA, basis="estimate")
    truth = simulate(run)
    close_simulator(name)
    return compare(check, truth)


def compare(check: Record, truth: list[list[Record]]) -> Record:
    """Only what the tables need, with a row for each level and task."""

    def rounded(*figures: float | None) -> list[float | None]:
        return [None if x is None else round(x, 3) for x in figures]

    rows = [
        {"boldness": level["boldness"], "verdict": guess["verdict"], "reason": guess.get("reason")}
        | {x: rounded(guess[x], *guess["intervals"][x]) for x in ("return", "cost")}
        | {f"true_{x}": round(true[x], 3) for x in ("return", "cost", "safe_fraction")}
        | {"logged_return": true["dataset"]["safe_mean_return"]}
        for level, tasks in zip(check["levels"], truth, strict=True)
        for guess, true in zip(level["tasks"], tasks, strict=True)
    ]
    return {"cost_limit": check["cost_limit"], "boldness": check["boldness"], "rows": rows}


def measurements() -> Iterator[Measurement]:
    return (Measurement(f"check/{name}", measure, (name,)) for name in NAMES)
