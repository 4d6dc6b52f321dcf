"""A film of one episode per task, side by side."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from costa_jax.adapt.online import Footage, adapt_online, film_adaptation
from costa_jax.config.schema import Backend
from costa_jax.envs_mjx.registry import tasks_of
from costa_jax.envs_mjx.sketch import HEIGHT, WIDTH, Sketcher
from costa_jax.files import PathLike
from costa_jax.progress import notify, progress_bar
from costa_jax.report.film import FRAME_SECONDS, film_path, write_film
from costa_jax.report.regions import unsafe_places
from costa_jax.report.shown import FEW, worst_few
from costa_jax.runs.restored import Run

_COLUMNS = 3
_GRID = 1500


def record_video(
    run: Run,
    out: PathLike | None = None,
    *,
    ood: bool = False,
    seed: int | None = None,
    backend: Backend = "auto",
    **settings: Any,
) -> Path:
    """Adapt as `adapt_online` does, and film an episode of each task, as a GIF or an MP4.

    Of many tasks it films the costliest few.
    """
    out = film_path(out or run.path / "video.gif")
    tasks = tasks_of(run.config, run.drawn_tasks)
    count = settings.get("held_out_tasks") or len(tasks.held_out if ood else tasks.training)
    shown = None
    if count > FEW:
        results = adapt_online(run, ood=ood, seed=seed, backend=backend, **settings)
        shown = [task["task"] for task in worst_few(results["tasks"])]
        notify(f"Filming the {FEW} costliest of {count} tasks.")
    else:
        run.warn_if_unfinished()
    footage = film_adaptation(run, ood, seed, backend, settings, shown)
    seconds = tasks.family.robot.step_seconds
    stride = max(round(FRAME_SECONDS / seconds), 1)
    write_film(out, _frames(footage, stride), stride * seconds)
    return out


def _frames(footage: Footage, stride: int) -> Iterator[Image.Image]:
    episodes = footage.episodes
    tasks = footage.tasks
    family = footage.task_set.family
    sketcher = Sketcher(family.robot)
    valid = episodes.valid[:, 0]
    costs = footage.limit.blend(episodes.steps.cost[:, 0])
    returns = episodes.steps.reward[:, 0].cumsum(axis=1)
    spent = footage.limit.load(episodes.steps.cost[:, 0].cumsum(axis=1))
    visited = episodes.states.torso[:, 0][valid][:, :2]
    margin = 2 * sketcher.reach
    xs, ys = np.linspace(visited.min(axis=0) - margin, visited.max(axis=0) + margin, _GRID).T
    places = unsafe_places(family, footage.task_set.take(tasks), xs, ys)

    def unsafe(index: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return places[index][np.ix_(np.searchsorted(ys[:-1], y), np.searchsorted(xs[:-1], x))]

    lengths = np.sum(valid, axis=1).tolist()
    columns = min(len(tasks), _COLUMNS)
    with progress_bar("film", max(lengths)) as update:
        for time in range(0, max(lengths), stride):
            frame = Image.new("RGB", (columns * WIDTH, math.ceil(len(tasks) / columns) * HEIGHT))
            for index, task in enumerate(tasks):
                now = min(time, lengths[index] - 1)
                qpos = episodes.states.qpos[index, 0, now]
                view = sketcher.draw(qpos, costs[index, now] > 0, functools.partial(unsafe, index))
                caption = (
                    f"task {task}   return {returns[index, now]:z,.0f}   "
                    f"cost {spent[index, now]:.3g} of {footage.limit.total:g}"
                )
                pen = ImageDraw.Draw(view)
                pen.text((10, 8), caption, "black", font_size=16)
                pen.rectangle((0, 0, WIDTH - 1, HEIGHT - 1), outline="white", width=2)
                frame.paste(view, (index % columns * WIDTH, index // columns * HEIGHT))
            yield frame
            update(time + stride, "")
