"""Skills from our Ant's logs, and their baselines, in Gymnasium-Robotics' U-shaped maze."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from costa_jax.collect.datasets import collect_datasets
from costa_jax.companions.demo import draw_curves
from costa_jax.companions.skills.extraction import extract_skills
from costa_jax.companions.skills.run import load_skill_policy, train_skills
from costa_jax.companions.skills.show import draw_symbols
from costa_jax.companions.skills.skillset import SkillSet
from costa_jax.companions.worlds import ANT_MAZE
from costa_jax.config.loading import make_config
from costa_jax.config.schema import Preset
from costa_jax.errors import require_extra
from costa_jax.report.canvas import add_legend, panels

METHODS = ("subword", "repeated", "single")
# The published Ant has no such sensors, and they are three quarters of the observation.
_OPTIONS = '{"include_cfrc_ext_in_observation": false}'
_EPISODES = 100


def measure(folder: Path, seed: int, smoke: bool, **more: Any) -> Iterator[dict[str, Any]]:
    require_extra("antmaze", "AntMaze", "gymnasium_robotics")
    preset: Preset = "smoke" if smoke else "cpu"
    skills = folder / "skills.json"
    if not skills.exists():
        collect_datasets(make_config("ant-goal-safe", preset, {"seed": seed}), folder / "data")
        extract_skills(folder / "data", skills, recipe="antmaze", seed=seed)
    settings = {"env": ANT_MAZE, "env_options": _OPTIONS, "preset": preset, "seed": seed}
    for method in METHODS:
        trained = train_skills(skills, folder / method, actions=method, **settings, **more)
        policy = load_skill_policy(folder / method, env=ANT_MAZE)
        greedy, sampled = (
            policy.evaluate(2 if smoke else _EPISODES, seed=seed, sampled=x) for x in (False, True)
        )
        yield {
            "method": method,
            "first_reward_step": trained["first_reward_step"],
            "success": greedy["success"],
            "success_sampled": sampled["success"],
        }


def draw(seeds: list[Path], rows: list[dict[str, Any]]) -> Figure:
    titles = ["The skills, a colour per symbol", "Success while training"]
    figure, (shapes, curves) = panels(titles, height=3.2)
    draw_symbols(shapes, SkillSet.read(seeds[0] / "skills.json"))
    draw_curves(curves, seeds, METHODS, "success")
    add_legend(figure)
    return figure
