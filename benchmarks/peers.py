"""OSRL's learners, trained on each task and told it, against ours, which is not told.

Set OSRL_PYTHON to a Python 3.10 that has `osrl-lib`. Each trains on one core. A peer's minutes are
its steps at the pace of a short run, so only that run and ours need an idle machine.
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from drivers import DRIVERS, example
from jobs import prepare
from records import FRESH, FRESH_SEED, recorded

import costa_jax
from costa_jax.adapt.scores import Scores
from costa_jax.envs_mjx.env import Env
from costa_jax.report.tables import format_number, format_share, print_markdown
from costa_jax.simulators.logs import training_files
from costa_jax.simulators.registry import make_job_env

Record = dict[str, Any]
ENVS = ("cheetah-walk-safe", "cheetah-vel-safe", "ball-circle")
LEARNERS = ("bc-safe", "cpq")
SAVES = 6
TIMED_SAVES = 2
EPISODES = 32
_TRAINING = Path(__file__).parent / "baselines/osrl_training.py"


def on_one_core(*words: Any) -> float:
    """Run a command, and return its minutes."""
    core = min(os.sched_getaffinity(0))
    start = time.perf_counter()
    subprocess.run(
        ["taskset", "-c", *map(str, (core, *words))],
        stdout=sys.stderr,
        env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"},
        check=True,
    )
    return (time.perf_counter() - start) / 60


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


def train_peer(name: str, learner: str, task: int, saves: int) -> list[Record]:
    """The steps, seconds and actor's weights at each save."""
    spec = make_job_env(name, "native").spec
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "task.hdf5")
        costa_jax.export_dataset(training_files(FRESH, name)[task], data)
        inputs = learner, data, folder, spec.limit.total, spec.horizon, saves
        on_one_core(os.environ["OSRL_PYTHON"], _TRAINING, *inputs)
        return [dict(np.load(Path(folder, f"{save}.npz"))) for save in range(saves)]


def measure_pace(name: str, learner: str) -> Record:
    """Start-up and the first steps are left out, in the peer's favour."""
    first, *_, last = train_peer(name, learner, 0, TIMED_SAVES)
    minutes = (last["seconds"] - first["seconds"]) / 60
    return {"steps_per_minute": float((last["steps"] - first["steps"]) / minutes)}


def measure_peer(name: str, learner: str, task: int) -> list[Record]:
    """Its figures at each save."""
    env = make_job_env(name, "native")
    points = []
    for saved in train_peer(name, learner, task, SAVES):
        weights = [saved[key] for key in saved if key not in ("steps", "seconds")]
        with env.running():
            scores = _score(env, weights, env.tasks(np.full(EPISODES, task)))
            points.append(
                {
                    "steps": int(saved["steps"]),
                    "return": float(scores.returns.mean()),
                    "cost": float(scores.costs.mean()),
                    "safe_fraction": float((scores.costs <= env.spec.limit.total).mean()),
                }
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
        "Least safe share": format_share(min(task["safe_fraction"] for task in tasks)),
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
            pace = recorded(f"peers/{name}-{learner}-pace", measure_pace, name, learner)
            minutes = sum(task["steps"] for task in tasks) / pace["steps_per_minute"]
            rows.append(row(name, learner, minutes, tasks))
    print_markdown(rows)


if __name__ == "__main__":
    main()
