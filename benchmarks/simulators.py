"""The examples of other people's simulators: results from scripted logs, and stepping speed."""

import functools
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from drivers import DRIVERS, example, open_simulator
from jobs import by_default
from records import run_parts

from costa_jax.bench.timing import Work, time_in_turns
from costa_jax.report.tables import format_number, format_rate, format_share, print_markdown
from costa_jax.scripts import run_script
from costa_jax.simulators.simulator import SimulatorEnv

REPEATS = 5


def results() -> None:
    print_markdown(row(name, task) for name in DRIVERS for task in by_default(name))


def row(name: str, task: dict[str, Any]) -> dict[str, str]:
    logs = task["dataset"] or {}
    ((keyword, value),) = task["keywords"].items()
    return {
        "Simulator": name,
        "Task": f"{keyword} {value:g}{', held out' * task['held_out']}",
        "Return": format_number(task["return"]),
        "Logs' safe episodes": format_number(logs.get("safe_mean_return")),
        "Their best": format_number(logs.get("safe_best_return")),
        "Cost": format_number(task["cost"], 1),
        "Safe episodes": format_share(task["safe_fraction"]),
        "Cost to adapt": format_number(task["adaptation_cost"], 1),
    }


def speed() -> None:
    """Whole episodes of BallCircle with random actions, and no policy."""
    simulator = open_simulator("ball-circle")
    pool = simulator.pool
    copies = SimulatorEnv(simulator).at_once
    spec = run_script(example(simulator.name))["BALL_CIRCLE"]
    make = functools.partial(spec.make, **spec.tasks[0])
    actions = np.random.default_rng(0).uniform(-1, 1, (simulator.horizon, copies, 2))

    def episodes(reset: Any, step: Any, rows: int) -> Work:
        def run() -> int:
            reset()
            return sum(len(step(action[:rows])) for action in actions)

        return Work("env steps", run)

    def theirs(envs: Any) -> Work:
        return episodes(envs.reset, lambda action: envs.step(action)[0], envs.num_envs)

    apart = functools.partial(gymnasium.vector.AsyncVectorEnv, context="forkserver")
    with (
        closing(apart([make] * copies)) as many,
        closing(apart([make] * pool.cores)) as few,
        closing(gymnasium.vector.SyncVectorEnv([make] * copies)) as alone,
    ):
        reset = functools.partial(pool.reset, list(range(copies)), [0] * copies, renders=False)
        works = {
            f"Ours, {copies} copies": episodes(reset, pool.step, copies),
            f"AsyncVectorEnv, {copies} copies": theirs(many),
            f"AsyncVectorEnv, {pool.cores} copies": theirs(few),
            f"SyncVectorEnv, {copies} copies": theirs(alone),
        }
        figures = time_in_turns(works, REPEATS)
    print_markdown(
        {"": name, "Steps per second": format_rate(x["per_second"])} for name, x in figures.items()
    )


if __name__ == "__main__":
    run_parts(__doc__, results, speed)
