"""Pictures and films of skills, and of a run that learnt with them."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from costa_jax.companions.config import ENV_SETTINGS, refuse
from costa_jax.companions.envs import env_of
from costa_jax.companions.film import film
from costa_jax.companions.skills.config import OF_ACTIONS, SkillsConfig
from costa_jax.companions.skills.exploration import coverage, loop_each, trails, wander
from costa_jax.companions.skills.run import load_skill_policy, stored_skills
from costa_jax.companions.skills.skill_env import SkillEnv
from costa_jax.companions.skills.skillset import SkillSet
from costa_jax.config.settings import override
from costa_jax.files import PathLike, check_ours, check_suffix, local_path, write_bytes
from costa_jax.jax_defaults import jax_defaults
from costa_jax.report.canvas import add_legend, panels, png
from costa_jax.report.film import film_path
from costa_jax.runs.companion import evaluation_key, only, read_run
from costa_jax.runs.folder import Folder

SHOWN_SETTINGS = ("seed", *ENV_SETTINGS, *OF_ACTIONS)
_LOOP_STEPS = 200


@jax_defaults()
def show_skills(
    source: PathLike,
    out: PathLike = "skills.png",
    *,
    episodes: int = 100,
    videos: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Draw the skills of a file or a run. With an `env`, also draw where they lead.

    Args:
        source: A file from `extract_skills`, or a run's folder.
        out: The PNG file to write.
        episodes: How many episodes to play, by the run's policy or else with random skills.
        videos: A folder for a film of each skill, played in a loop.
        **settings: The flags of `costa skills show`, such as `env` and `seed`.

    Returns:
        Figures on how far the episodes went.
    """
    out = check_ours(check_suffix(local_path(out), ".png"))
    settings = only(settings, SHOWN_SETTINGS)
    folder = Folder.at(source)
    policy = None
    if folder.path.is_dir():
        stored = read_run(SkillsConfig, source)
        seed = settings.pop("seed", 0)
        policy = load_skill_policy(source, **settings)
        config = stored.configured(settings)
        skills = stored_skills(stored)
    else:
        config = override(SkillsConfig(), settings)
        skills = SkillSet.read(local_path(source))
        seed = config.seed
    key = evaluation_key(seed, episodes)
    results = {"run": str(source)}
    skills = None if config.actions == "continuous" else skills
    refuse({"videos need skills and an --env": videos and not (skills and config.env)})
    refuse({"continuous actions need an --env": not (skills or config.env)})
    titles = {
        "Skills": skills,
        f"Each, looped for {_LOOP_STEPS} steps": skills and config.env,
        "Visits, sampling the policy" if policy else "Visits, choosing at random": config.env,
        "Return": policy,
    }
    figure, axes = panels([title for title, shown in titles.items() if shown], 4, height=3.2)
    panel = iter(axes)
    if skills:
        draw_symbols(next(panel), skills.variant(config))
    if skills and config.env:
        looped = dataclasses.replace(config, horizon=_LOOP_STEPS)
        _draw_trails(next(panel), loop_each(SkillEnv.of(skills, looped), config.task, key))
        if videos:
            _film_each(skills.variant(config), looped, key, local_path(videos))
    if config.env:
        env = SkillEnv.of(skills, config)
        scores, paths = (
            policy._play(episodes, seed, True)
            if policy
            else wander(env, config.task, key, episodes)
        )
        results |= {"episodes": episodes, **scores.means(env.inner), **coverage(paths)}  # type: ignore[dict-item]
        draw_visits(next(panel), paths)
    if policy:
        _draw_learning(figure, next(panel), folder)
    write_bytes(out, png(figure))
    return results


def draw_symbols(axes: Axes, skills: SkillSet) -> None:
    """A row for each skill, and a colour for each symbol."""
    grid = np.full((len(skills.skills), max(map(len, skills.skills))), np.nan)
    for row, skill in zip(grid, skills.skills, strict=True):
        row[: len(skill)] = skill
    colours = {"cmap": "tab20", "vmin": -0.5, "vmax": max(len(skills.centres), 20) - 0.5}
    axes.imshow(grid, aspect="auto", interpolation="nearest", **colours)  # type: ignore[arg-type]
    axes.set(xlabel="step", ylabel="skill")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def _draw_trails(axes: Axes, paths: Array) -> None:
    for number, trail in enumerate(trails(paths)):
        (line,) = axes.plot(*trail.T, lw=1)
        axes.annotate(str(number), trail[-1], color=line.get_color(), fontsize="small")
    axes.set_aspect("equal", "datalim")


def draw_visits(axes: Axes, paths: Array, extent: Any = None) -> None:
    places = np.concatenate(trails(paths))
    axes.hist2d(places[:, 0], places[:, 1], bins=48, range=extent, norm=LogNorm(), cmap="viridis")


def _draw_learning(figure: Figure, axes: Axes, folder: Folder) -> None:
    rows = folder.read_metrics("return", "greedy_return")
    for name, label in (("return", "while training"), ("greedy_return", "greedy")):
        axes.plot([row["step"] for row in rows], [row[name] for row in rows], ".-", label=label)
    axes.set_xlabel("environment steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    add_legend(figure)


def _film_each(skills: SkillSet, config: SkillsConfig, key: Array, folder: Path) -> None:
    env = env_of(config, renders=True)
    table, lengths = skills.table()
    for number, actions in enumerate(table):
        loop = np.resize(actions[: lengths[number]], (_LOOP_STEPS, 1, *actions.shape[1:]))
        act = lambda _, time, loop=loop: loop[time]  # noqa: E731
        film(env, act, config.task, key, film_path(folder / f"skill{number}.gif"))
