"""Skills and their baselines in a maze with a far goal."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from costa_jax.companions.demo import draw_curves, draw_maze
from costa_jax.companions.skills.config import SkillsConfig
from costa_jax.companions.skills.exploration import coverage, wander
from costa_jax.companions.skills.extraction import extract_skills
from costa_jax.companions.skills.run import stored_skills, train_skills
from costa_jax.companions.skills.show import draw_symbols, draw_visits
from costa_jax.companions.skills.skill_env import SkillEnv
from costa_jax.companions.skills.skillset import SkillSet
from costa_jax.companions.worlds.maze import MEDIUM_MAZE, MazeEnv
from costa_jax.companions.worlds.maze_driver import drive
from costa_jax.datasets.storage import write_log
from costa_jax.report.canvas import add_legend, panels
from costa_jax.runs.companion import evaluation_key, read_run
from costa_jax.simulators.registry import shared

METHODS = ("subword", "single", "repeated", "random")
_ENV = "medium-maze"
_WANDERINGS = 100


def measure(folder: Path, seed: int, smoke: bool) -> Iterator[dict[str, Any]]:
    data = folder / "demonstrations.npz"
    skills = folder / "skills.json"
    if not skills.exists():
        cells = np.argwhere(~MEDIUM_MAZE.walls)
        env = shared(MazeEnv, _ENV, None, "native")
        routes = np.random.default_rng(seed).choice(cells, (10 if smoke else 100, 20))
        write_log(data, drive(env, routes[:, 0], routes[:, 1:], 300, jax.random.PRNGKey(seed)))
        extract_skills(data, skills, seed=seed, length=4 if smoke else 20)
    for method in METHODS:
        settings = {"env": _ENV, "actions": method, "preset": "smoke" if smoke else "cpu"}
        results = train_skills(skills, folder / method, seed=seed, **settings)
        reached, paths = _wander(folder / method)
        yield {
            "method": method,
            "cells_visited": coverage(paths)["cells_visited"],
            "reached_at_random": reached,
            "first_reward_step": results["first_reward_step"],
            "success": results["success"],
        }


def _wander(run: Path) -> tuple[float, Array]:
    stored = read_run(SkillsConfig, run)
    env = SkillEnv.of(stored_skills(stored), stored.config)
    scores, paths = wander(env, 0, evaluation_key(stored.config.seed, _WANDERINGS), _WANDERINGS)
    return float(scores.success.mean()), paths


def draw(seeds: list[Path], rows: list[dict[str, Any]]) -> Figure:
    titles = [f"Random choice: {method}" for method in METHODS]
    titles = ["The skills, a colour per symbol", *titles[:2], "Success while training", *titles[2:]]
    figure, (shapes, first, second, curves, *others) = panels(titles, height=2.8)
    draw_symbols(shapes, SkillSet.read(seeds[0] / "skills.json"))
    for axes, method in zip((first, second, *others), METHODS, strict=True):
        draw_visits(axes, _wander(seeds[0] / method)[1], [(-3, 3), (-3, 3)])
        draw_maze(axes, MEDIUM_MAZE)
    draw_curves(curves, seeds, METHODS, "success")
    add_legend(figure)
    return figure
