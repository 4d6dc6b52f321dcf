"""A film of one episode per task, side by side."""

import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from costa_jax.adapt.online import Footage, film_adaptation
from costa_jax.config.schema import Backend
from costa_jax.files import PathLike
from costa_jax.progress import progress_bar
from costa_jax.report.film import FRAME_SECONDS, film_path, write_film
from costa_jax.report.regions import unsafe_places
from costa_jax.report.sketch import HEIGHT, WIDTH, Sketcher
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
    """Adapt as `adapt_online` does, and film an episode of each task, as a GIF or an MP4."""
    out = film_path(out or run.path / "video.gif")
    run.warn_if_unfinished()
    footage = film_adaptation(run, ood, seed, backend, settings)
    stride = max(round(FRAME_SECONDS / footage.spec.robot.step_seconds), 1)
    write_film(out, _frames(footage, stride), stride * footage.spec.robot.step_seconds)
    return out


def _frames(footage: Footage, stride: int) -> Iterator[Image.Image]:
    episodes, sketcher, tasks = footage.episodes, Sketcher(footage.spec.robot), footage.tasks
    valid, costs = episodes.valid[:, 0], episodes.steps.cost[:, 0]
    returns, spent = episodes.steps.reward[:, 0].cumsum(axis=1), costs.cumsum(axis=1)
    visited, margin = episodes.states.torso[:, 0][valid][:, :2], 2 * sketcher.reach
    xs, ys = np.linspace(visited.min(axis=0) - margin, visited.max(axis=0) + margin, _GRID).T
    places = unsafe_places(footage.spec, xs, ys)

    def unsafe(task: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return places[task][np.ix_(np.searchsorted(ys[:-1], y), np.searchsorted(xs[:-1], x))]

    lengths, columns = np.sum(valid, axis=1).tolist(), min(len(tasks), _COLUMNS)
    with progress_bar("film", max(lengths)) as update:
        for time in range(0, max(lengths), stride):
            frame = Image.new("RGB", (columns * WIDTH, math.ceil(len(tasks) / columns) * HEIGHT))
            for index, task in enumerate(tasks):
                now = min(time, lengths[index] - 1)
                qpos, costly = episodes.states.qpos[index, 0, now], costs[index, now] > 0
                view = sketcher.draw(qpos, costly, functools.partial(unsafe, task))
                caption = (
                    f"task {task}   return {returns[index, now]:z,.0f}   "
                    f"cost {spent[index, now]:.3g} of {footage.cost_limit:g}"
                )
                pen = ImageDraw.Draw(view)
                pen.text((10, 8), caption, "black", font_size=16)
                pen.rectangle((0, 0, WIDTH - 1, HEIGHT - 1), outline="white", width=2)
                frame.paste(view, (index % columns * WIDTH, index // columns * HEIGHT))
            yield frame
            update(time + stride, "")
