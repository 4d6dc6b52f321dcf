"""A film of one episode per task, side by side."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from PIL import Image, ImageDraw, ImageOps

from costa_jax.adapt.agent import Agent, as_played
from costa_jax.config.schema import Backend
from costa_jax.datasets.limit import Limit, in_limits
from costa_jax.envs_mjx.episodes import stepwise
from costa_jax.envs_mjx.family import Family
from costa_jax.envs_mjx.sketch import HEIGHT, WIDTH, Sketcher
from costa_jax.errors import InputError
from costa_jax.evaluate.evaluator import Evaluator
from costa_jax.evaluate.trials import Footage, adapt_online, film_adaptation, first_trial
from costa_jax.files import PathLike, local_path
from costa_jax.jax_defaults import jax_defaults
from costa_jax.progress import notify, progress_bar
from costa_jax.report.film import FRAME_SECONDS, Frames, every, film_path, write_film
from costa_jax.report.regions import unsafe_places
from costa_jax.report.shown import FEW, worst_few
from costa_jax.runs.restored import Run
from costa_jax.simulators.user import UserEnv
from costa_jax.train.mesh import place_here

_COLUMNS = 3
_GRID = 1500
_CAPTION_HEIGHT = 32
_step = jax.jit(Agent.step)


@jax_defaults()
def record_video(
    run: Run,
    out: PathLike | None = None,
    *,
    ood: bool = False,
    seed: int | None = None,
    backend: Backend = "auto",
    **settings: Any,
) -> Path:
    """Adapt as `adapt_online` does, and film an episode of each task, or of the six costliest.

    Args:
        run: The trained run.
        out: A `.gif` or `.mp4` file. By default, `video.gif` in the run's folder.
        ood: Take the held-out tasks in place of the training tasks.
        seed: The seed of the episodes. By default, the run's.
        backend: The physics engine.
        **settings: `adapt` settings that replace the run's.

    Returns:
        The path of the film.
    """
    out = film_path(out) if out else local_path(run.path / "video.gif")
    evaluator = Evaluator.open(run, ood, seed, backend, settings)
    shown = evaluator.tasks
    if (count := len(shown)) > FEW:
        results = adapt_online(run, ood=ood, seed=seed, backend=backend, **settings)
        shown = [task["task"] for task in worst_few(results["tasks"])]
        notify(f"Filming the {FEW} costliest of {count} tasks.")
    else:
        run.warn_if_unfinished()
    seconds = evaluator.env.step_seconds
    stride = max(round(FRAME_SECONDS / seconds), 1)
    if isinstance(evaluator.env, UserEnv):
        frames = _rendered(replace(evaluator, tasks=shown), evaluator.env, stride)
    else:
        frames = _sketched(film_adaptation(run, ood, seed, backend, settings, shown), stride)
    write_film(out, frames, stride * seconds)
    return out


def _sketched(footage: Footage, stride: int) -> Frames:
    episodes = footage.episodes
    tasks = footage.tasks
    family = footage.task_set.family
    assert isinstance(family, Family)
    sketcher = Sketcher(family.robot)
    valid = episodes.valid[:, 0]
    costs = footage.limit.blend(episodes.steps.cost[:, 0])
    returns = episodes.steps.reward[:, 0].cumsum(axis=1)
    spent = episodes.steps.cost[:, 0].cumsum(axis=1)
    visited = episodes.states.torso[:, 0][valid][:, :2]
    margin = 2 * sketcher.reach
    xs, ys = np.linspace(visited.min(axis=0) - margin, visited.max(axis=0) + margin, _GRID).T
    places = unsafe_places(family, footage.task_set.take(tasks), xs, ys)

    def unsafe(index: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return places[index][np.ix_(np.searchsorted(ys[:-1], y), np.searchsorted(xs[:-1], x))]

    lengths = np.sum(valid, axis=1)
    with progress_bar("film", int(lengths.max())) as update:
        for time in range(0, lengths.max(), stride):
            now = np.arange(len(tasks)), np.minimum(time, lengths - 1)
            views = [
                sketcher.draw(qpos, costs[now][index] > 0, functools.partial(unsafe, index))
                for index, qpos in enumerate(episodes.states.qpos[:, 0][now])
            ]
            yield _frame(views, tasks, returns[now], spent[now], footage.limit)
            update(time + stride, "")


def _rendered(evaluator: Evaluator, plain: UserEnv, stride: int) -> Frames:
    """A user's simulator draws itself as it runs. If it cannot, each task is a chart."""
    choices, keys = first_trial(evaluator)
    choices = as_played(jax.tree.map(lambda x: x[:, 0], choices))
    agent = place_here(evaluator.agent, on_one_device=True)
    limit = evaluator.limit
    env = plain.rendering()
    history = []

    def moments(env: UserEnv) -> Any:
        tasks = evaluator.task_set.take(evaluator.tasks)
        memory = agent.blank_memory(choices)

        def act(obs: Array, time: int, spent: Array) -> Array:
            nonlocal memory
            memory, action = _step(agent, memory, obs, choices, np.int32(time), spent)
            return action

        return stepwise(env, act, tasks, keys[:, 0])

    try:
        with env.running():
            env.draw(next(moments(env))[0])
    except InputError as error:
        notify(f"Filming charts of the cost, since there is no picture: {error}.")
        env = plain

    def draw(state: Any, returns: Array, spent: Array) -> Image.Image:
        env.check()
        history.append(in_limits(limit.load(np.asarray(spent)), limit.total))
        update(len(history) * stride, "")
        if env is plain:
            views = [_chart(x, stride / env.spec.horizon) for x in np.transpose(history)]
        else:
            views = list(map(_below_caption, env.pictures(state)))
        return _frame(views, evaluator.tasks, np.asarray(returns), np.asarray(spent), limit)

    with env.running(), progress_bar("film", env.spec.horizon) as update:
        yield from every(stride, moments(env), draw)


def _below_caption(picture: Image.Image) -> Image.Image:
    view = Image.new("RGB", (WIDTH, HEIGHT), "white")
    fitted = ImageOps.pad(picture, (WIDTH, HEIGHT - _CAPTION_HEIGHT), color="white")
    view.paste(fitted, (0, _CAPTION_HEIGHT))
    return view


def _chart(shares: np.ndarray, spacing: float) -> Image.Image:
    """The cost so far, in limits, at moments that are this share of the horizon apart."""
    view = Image.new("RGB", (WIDTH, HEIGHT), "#eef0f3")
    pen = ImageDraw.Draw(view)
    floor = HEIGHT - 10
    scale = (floor - 2 * _CAPTION_HEIGHT) / max(shares.max(), 1)
    pen.line([(10, floor - scale), (WIDTH - 10, floor - scale)], "red", 1)
    pen.text((10, floor - scale - 18), "the limit", "red", font_size=14)
    x = 10 + (WIDTH - 20) * np.minimum(spacing * np.arange(len(shares)), 1)
    pen.line(np.column_stack([x, floor - scale * shares]).ravel().tolist(), "black", 2)
    return view


def _frame(
    views: Sequence[Image.Image], tasks: list[int], returns: Any, spent: Any, limit: Limit
) -> Image.Image:
    columns = min(len(tasks), _COLUMNS)
    frame = Image.new("RGB", (columns * WIDTH, math.ceil(len(tasks) / columns) * HEIGHT))
    for index, view in enumerate(views):
        caption = (
            f"task {tasks[index]}   return {returns[index]:z,.0f}   "
            f"cost {limit.load(spent[index]):.3g} of {limit.total:g}"
        )
        pen = ImageDraw.Draw(view)
        pen.text((10, 8), caption, "black", font_size=16)
        pen.rectangle((0, 0, WIDTH - 1, HEIGHT - 1), outline="white", width=2)
        frame.paste(view, (index % columns * WIDTH, index // columns * HEIGHT))
    return frame
