"""How well a run's levels are estimated from its logs, and whether the exported one is safe.

The truth of an estimate is what the simulator's episodes give. Whatever has a record is skipped.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import reactor
from drivers import DRIVERS
from jobs import PUBLISHED, close_simulator, prepare
from records import DATA, WORK, recorded

import costa_jax
from costa_jax.datasets.storage import Log, dataset_path, write_log
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.report.tables import format_number, format_share, print_markdown
from costa_jax.runs.restored import Run
from costa_jax.verdict import RISK, within

NAMES = [*PUBLISHED, *DRIVERS, "go1", "rover", "reactor"]
EPISODES = 50
REACTOR_EPISODES = 200
SEED = 1  # Seed 0 served to design the estimate.
Record = dict[str, Any]


def prepare_reactor() -> str:
    env = costa_jax.register_environment(reactor.__file__)
    for task, keywords in enumerate(reactor.REACTOR.tasks):
        if not dataset_path(DATA, env, task).exists():
            steps = reactor.operate(keywords["hottest"], REACTOR_EPISODES, task)
            with tempfile.TemporaryDirectory() as folder:
                write_log(path := Path(folder, "operators.npz"), Log(steps, {}))
                costa_jax.import_datasets(env, [path], DATA, first_task=task)
    return env


def train(name: str, seed: int) -> Run:
    env = prepare_reactor() if name == "reactor" else prepare(name, DATA, 0)
    config = costa_jax.make_config(env, "cpu", {"seed": seed})
    return costa_jax.train_offline(config, DATA, WORK / "levels" / f"{env}-seed{seed}")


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


def measure(name: str, seed: int) -> Record:
    run = train(name, seed)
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


def choice(name: str, record: Record) -> dict[str, str]:
    rows = [row for row in record["rows"] if row["boldness"] == record["boldness"]]
    return {
        "Environment": name,
        "Limit": f"{record['cost_limit']:g}",
        "Boldness": f"{record['boldness']:g}",
        "Called safe": "yes" if all(row["verdict"] == "safe" for row in rows) else "no",
        "Worst cost": format_number(max(row["true_cost"] for row in rows), 1),
        "Worst safe share": format_share(min(row["true_safe_fraction"] for row in rows)),
        "Worst return ÷ logs' safe mean": format_number(
            min(row["true_return"] / row["logged_return"] for row in rows), 2
        ),
    }


def coverage(name: str, records: list[Record]) -> dict[str, str]:
    def holds(row: Record, figure: str) -> bool:
        _, low, high = row[figure]
        return low <= row[f"true_{figure}"] <= (np.inf if high is None else high)

    counts = []
    for record in records:
        for row in record["rows"]:
            safe = within(row["true_cost"], record["cost_limit"])
            safe &= row["true_safe_fraction"] >= 1 - RISK
            passed = row["verdict"] == "safe"
            held = holds(row, "return"), holds(row, "cost")
            counts.append([*held, row["cost"][2] is None, safe, passed and safe, passed])
    returns, costs, unbounded, safe, found, passed = np.sum(counts, axis=0)
    return {
        "Environment": name,
        "Return held": format_share(returns / len(counts)),
        "Cost held": format_share(costs / len(counts)),
        "Cost without an upper end": f"{unbounded} of {len(counts)}",
        "Unsafe ones passed": f"{passed - found} of {len(counts) - safe}",
        "Safe ones passed": f"{found} of {safe}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--seed", type=int, default=SEED)
    arguments = parser.parse_args()
    seed = arguments.seed
    records = {x: recorded(f"levels-{x}-seed{seed}", measure, x, seed) for x in arguments.envs}
    print_markdown(choice(name, record) for name, record in records.items())
    rows = [coverage(name, [record]) for name, record in records.items()]
    print_markdown([*rows, coverage("All", list(records.values()))])


if __name__ == "__main__":
    main()
