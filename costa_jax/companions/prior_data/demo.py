"""COG and its baselines in a U-shaped maze, from a start that the task's data never saw."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from costa_jax.companions.demo import draw_maze, draw_paths
from costa_jax.companions.prior_data.agent import load_cog
from costa_jax.companions.prior_data.run import clone_behaviour, train_cog
from costa_jax.companions.worlds.maze import U_MAZE, MazeEnv
from costa_jax.companions.worlds.maze_driver import drive
from costa_jax.datasets.exchange import read_dataset
from costa_jax.datasets.storage import write_log
from costa_jax.report.canvas import add_legend, panels
from costa_jax.simulators.registry import shared

NEW_START = 0
EASY_START = 1
STARTS = {"easy": {"task": EASY_START}, "new": {"task": NEW_START}}
_TASK_STEPS = 20
_PRIOR_STEPS = 25
_EPISODES = 50
# Each method's trainer, and whether it gets the prior data.
METHODS = {
    "cog": (train_cog, True),
    "cql-task": (train_cog, False),
    "clone-pooled": (clone_behaviour, True),
    "clone-task": (clone_behaviour, False),
}


def write_data(folder: Path, seed: int, env: str = "u-maze", episodes: int = 200) -> None:
    """`task.npz` runs from the easy start to the goal. `prior.npz` never comes near the goal."""
    maze = shared(MazeEnv, env, None, "native")
    rng = np.random.default_rng(seed)
    new, easy = U_MAZE.starts
    prior = 3 * episodes
    # Distractors leave from where a policy has to decide: they wait at one start, or turn back.
    routes = {(new, easy): 4, (new, new): 3, (easy, new): 3}
    tenths = np.repeat(list(routes), list(routes.values()), axis=0)
    plans = {
        "task": (np.tile([easy, U_MAZE.goal], (episodes, 1, 1)), _TASK_STEPS),
        "prior": (np.resize(tenths, (prior, 2, 2)), _PRIOR_STEPS),
    }
    for name, (cells, length) in plans.items():
        key = jax.random.PRNGKey(rng.integers(2**31))
        write_log(folder / f"{name}.npz", drive(maze, cells[:, 0], cells[:, 1:], length, key))


def measure(folder: Path, seed: int, smoke: bool) -> Iterator[dict[str, Any]]:
    if not (folder / "prior.npz").exists():
        write_data(folder, seed, episodes=4 if smoke else 200)
    yield from compare(folder, seed, smoke, STARTS, env="u-maze")


def compare(
    folder: Path, seed: int, smoke: bool, starts: Mapping[str, Any], **settings: Any
) -> Iterator[dict[str, Any]]:
    """Train each method on the folder's data. A start is the settings that evaluate it."""
    settings |= {"seed": seed, "preset": "smoke" if smoke else "cpu"}
    for method, (train, pooled) in METHODS.items():
        train(folder / "task.npz", [folder / "prior.npz"] * pooled, folder / method, **settings)
        policies = {name: load_cog(folder / method, **where) for name, where in starts.items()}
        for sampled in (False, True) if train is clone_behaviour else (False,):
            row = {"method": f"{method}{'-sampled' * sampled}"}
            for name, policy in policies.items():
                results = policy.evaluate(2 if smoke else _EPISODES, seed=seed, sampled=sampled)
                row[f"success_{name}_start"] = results["success"]
                row[f"return_{name}_start"] = results["return"]
            yield row


def draw(seeds: list[Path], rows: list[dict[str, Any]]) -> Figure:
    shown = {
        "cog": "COG",
        "cql-task": "CQL on the task's data",
        "clone-pooled-sampled": "Cloning on both, sampled",
    }
    figure, (data, *others) = panels(["The data", *shown.values()], columns=4, height=2.9)
    for name, length, colour in (("prior", _PRIOR_STEPS, "0.6"), ("task", _TASK_STEPS, "C2")):
        paths = read_dataset(seeds[0] / f"{name}.npz").steps.obs.reshape(-1, length, 4)
        draw_paths(data, paths[::3], colour, f"{name} data")
    for axes, method in zip(others, shown, strict=True):
        run = method.removesuffix("-sampled")
        _, episodes = load_cog(seeds[0] / run, task=NEW_START)._play(_EPISODES, 0, run != method)
        draw_paths(axes, np.asarray(episodes.steps.obs), "C0", "from the new start")
        success = np.mean([row["success_new_start"] for row in rows if row["method"] == method])
        axes.text(-1, 0, f"{success:.0%} succeed", ha="left", va="center")
    for axes in figure.axes:
        draw_maze(axes, U_MAZE)
    add_legend(figure)
    return figure
