"""OSRL's learners, trained on each task and told it, against ours, which is not told.

Set OSRL_PYTHON to a Python 3.10 that has `osrl-lib`. Times are processor time, on one core.
"""

import argparse
import functools
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from drivers import DRIVERS, example
from jobs import prepare
from records import FRESH, FRESH_SEED, recorded

import costa_jax
from costa_jax.adapt.simulation import Scores
from costa_jax.envs_mjx.env import Env
from costa_jax.envs_mjx.logs import training_files
from costa_jax.envs_mjx.registry import make_job_env
from costa_jax.report.tables import format_number, print_markdown

Record = dict[str, Any]
ENVS = ("cheetah-walk-safe", "cheetah-vel-safe", "ball-circle")
LEARNERS = ("bc-safe", "cpq")
SAVES = 6  # To 4 minutes a task.
EPISODES = 32
_TRAINING = Path(__file__).parent / "baselines/osrl_training.py"


def on_one_core(*words: Any) -> float:
    """Run a command, and return its processor time in minutes."""
    core = min(os.sched_getaffinity(0))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        ["taskset", "-c", *map(str, (core, *words))],
        stdout=sys.stderr,
        env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},
        check=True,
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / 60


def measure_ours(name: str) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        env = example(name) if name in DRIVERS else name
        flags = "--preset", "cpu", "--data", FRESH, "--out", folder
        minutes = on_one_core(sys.executable, "-m", "costa_jax", "train", env, *flags)
        tasks = costa_jax.adapt_online(costa_jax.load_run(folder), trials=4, episodes=EPISODES)
    figures = ("return", "cost", "safe_fraction", "adaptation_cost")
    return {"minutes": minutes, "tasks": [{x: task[x] for x in figures} for task in tasks["tasks"]]}


@functools.partial(jax.jit, static_argnums=0)
def _score(env: Env, weights: list[np.ndarray], tasks: Any) -> Scores:
    def act(obs: jax.Array, *_: Any) -> jax.Array:
        for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
            obs = jax.nn.relu(obs @ weight.T + bias)
        return jnp.tanh(obs @ weights[-2].T + weights[-1])

    return Scores.of(
        costa_jax.rollout(env, act, tasks, jax.random.split(jax.random.key(0), EPISODES))
    )


def measure_peer(name: str, learner: str, task: int) -> list[Record]:
    """Its figures at each save."""
    env = make_job_env(name, "native")
    limit = env.spec.limit.total
    points = []
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "task.hdf5")
        costa_jax.export_dataset(training_files(FRESH, name)[task], data)
        inputs = learner, data, folder, limit, env.spec.horizon, SAVES
        on_one_core(os.environ["OSRL_PYTHON"], _TRAINING, *inputs)
        for save in range(SAVES):
            saved = dict(np.load(Path(folder, f"{save}.npz")))
            point = {"steps": int(saved.pop("steps")), "minutes": float(saved.pop("seconds")) / 60}
            with env.running():
                scores = _score(env, list(saved.values()), env.tasks(np.full(EPISODES, task)))
                means = scores.returns, scores.costs, scores.costs <= limit
                names = "return", "cost", "safe_fraction"
                points.append(
                    point | {x: float(y.mean()) for x, y in zip(names, means, strict=True)}
                )
    return points


def best(points: list[Record], limit: float) -> Record:
    """The first save within 2% of the best safe return, or else the cheapest."""
    safe = [point for point in points if point["cost"] <= limit]
    if not safe:
        return min(points, key=lambda point: point["cost"])
    most = max(point["return"] for point in safe)
    return next(point for point in safe if point["return"] >= most - 0.02 * abs(most))


def row(name: str, learner: str, minutes: float, tasks: list[Record]) -> dict[str, str]:
    return {
        "Environment": name,
        "Learner": learner,
        "Return": " / ".join(format_number(task["return"]) for task in tasks),
        "Cost": " / ".join(format_number(task["cost"], 1) for task in tasks),
        "Minutes": format_number(minutes, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=ENVS, default=ENVS)
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=LEARNERS)
    arguments = parser.parse_args()
    rows = []
    for name in arguments.envs:
        prepare(name, FRESH, FRESH_SEED)
        limit = make_job_env(name, "native").spec.limit.total
        ours = recorded(f"peers/{name}-ours", measure_ours, name)
        rows.append(row(name, "ours", **ours))
        for learner in arguments.learners:
            tasks = [
                best(recorded(f"peers/{name}-{learner}-{x}", measure_peer, name, learner, x), limit)
                for x in range(len(ours["tasks"]))
            ]
            rows.append(row(name, learner, sum(task["minutes"] for task in tasks), tasks))
    print_markdown(rows)


if __name__ == "__main__":
    main()
