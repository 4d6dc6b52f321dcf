"""Where the `infer` rule believes that costs lie after each episode, beside where they do."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from costa_jax.datasets.layout import Layout
from costa_jax.datasets.limit import is_costly
from costa_jax.datasets.signals import Gauge, Place, Signals
from costa_jax.envs_mjx.family import Family
from costa_jax.evaluate.trials import Footage
from costa_jax.report.canvas import UNSAFE, add_legend, panels
from costa_jax.report.regions import unsafe_places, unsafe_speeds

_TASKS = 4
_EPISODES = 4
_GRID = 200
_SHADE: dict[str, Any] = {"cmap": "Greys", "vmin": 0, "vmax": 1.6, "shading": "nearest"}


def believed_regions(footage: Footage, signals: Signals | None, layout: Layout) -> Figure | None:
    attempts = footage.attempts
    if attempts is None or attempts.decisions is None or signals is None:
        return None
    if signals.place and len(signals.place.entries) == 2:
        figure = _maps(footage, signals.place, layout)
    else:
        figure = _bands(footage, signals, layout)
    figure.axes[0].fill([], [], color="0.5", label="believed unsafe")
    add_legend(figure)
    return figure


def _maps(footage: Footage, place: Place, layout: Layout) -> Figure:
    """A row for each task, and a panel for a few of its episodes."""
    attempts = footage.attempts
    assert attempts is not None
    points = attempts.steps.next_obs[..., list(place.entries)]
    x, y = map(np.linspace, place.low, place.high, place.shape)
    truth = _true_map(footage, points, np.array(np.meshgrid(x, y)).reshape(2, -1).T)
    counts = attempts.valid.any(axis=-1).sum(axis=-1)[:_TASKS]
    shown = [
        (index, turn)
        for index, count in enumerate(counts)
        for turn in np.linspace(0, max(count - 1, 0), _EPISODES).round().astype(int)
    ]
    titles = [f"Task {footage.tasks[index]}, episode {turn + 1}" for index, turn in shown]
    figure, grid = panels(titles, _EPISODES, height=2.2)
    costly = is_costly(attempts.steps)
    for axes, at in zip(grid, shown, strict=True):
        axes.pcolormesh(x, y, attempts.decisions[at].T, **_SHADE)
        if truth is not None:
            _draw_truth(axes, truth[0][0], truth[0][1], truth[1][at[0]])
        axes.plot(*points[at][attempts.valid[at]].T, "C0", linewidth=1, label="the episode")
        axes.plot(*points[at][costly[at]].T, ".", color=UNSAFE, label="costly step")
        axes.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    figure.supylabel(layout.label(place.entries[1]), fontsize="medium", parse_math=False)
    for axes in grid[-_EPISODES:]:
        axes.set_xlabel(layout.label(place.entries[0]), parse_math=False)
    return figure


def _true_map(
    footage: Footage, points: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """A grid [2, y, x] and what costs on it [task, y, x], if the place is that of the torso."""
    family = footage.task_set.family
    attempts = footage.attempts
    if attempts is None or not isinstance(family, Family):
        return None
    points = points[attempts.valid]
    torso = attempts.states.torso[attempts.valid][:, :2]
    to_torso = _fit(points, torso)
    back = _fit(torso, points)
    if to_torso is None or back is None:
        return None
    span = _with_one(cells) @ to_torso
    x, y = np.linspace(span.min(axis=0), span.max(axis=0), _GRID).T
    grid = _with_one(np.stack(np.meshgrid(x, y), axis=-1)) @ back
    unsafe = unsafe_places(family, footage.task_set.take(footage.tasks), x, y)
    return np.moveaxis(grid, -1, 0), unsafe


def _bands(footage: Footage, signals: Signals, layout: Layout) -> Figure:
    """One signal, against the episodes."""
    attempts = footage.attempts
    assert attempts is not None
    steps = attempts.steps
    believed = attempts.decisions.reshape(*attempts.decisions.shape[:2], -1)
    signal = signals.gauge or signals.place
    if isinstance(signal, Gauge):
        readings = signal.read(steps.obs, steps.next_obs)
        label = textwrap.fill(signals.describe(layout).removeprefix("a bound on "), 36)
    else:
        assert signal is not None
        readings = steps.next_obs[..., signal.entries[0]]
        label = layout.label(signal.entries[0])
    values = np.linspace(signal.low, signal.high, believed.shape[-1]).ravel()
    truth = _true_band(footage, readings, values, is_speed=signal is signals.gauge)
    costly = is_costly(steps)
    figure, grid = panels([f"Task {task}" for task in footage.tasks])
    for index, axes in enumerate(grid):
        valid = attempts.valid[index]
        count = max(int(valid.any(axis=-1).sum()), 1)
        axes.pcolormesh(np.arange(count) + 1, values, believed[index, :count].T, **_SHADE)
        ends = np.array([0.5, count + 0.5])
        if truth is not None:
            _draw_truth(axes, ends, values, truth[index, :, None].repeat(2, axis=1))
        turns, times = np.indices(valid.shape)
        when = 0.55 + turns + 0.9 * times / valid.shape[1]
        axes.plot(when[valid], readings[index][valid], ",C0", label="a step")
        paid = costly[index]
        axes.plot(when[paid], readings[index][paid], ".", color=UNSAFE, label="costly step")
        axes.set(xlabel="adaptation episode", xlim=ends)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    grid[0].set_ylabel(label, parse_math=False)
    return figure


def _true_band(
    footage: Footage, readings: np.ndarray, values: np.ndarray, is_speed: bool
) -> np.ndarray | None:
    """Which values cost [task, value], if the signal is the torso's x or its speed."""
    family = footage.task_set.family
    attempts = footage.attempts
    if attempts is None or not isinstance(family, Family):
        return None
    x = attempts.states.torso[..., 0]
    known = np.diff(x) / family.robot.step_seconds if is_speed else x[..., 1:]
    valid = attempts.valid[..., 1:]
    if (fit := _fit(readings[..., 1:][valid, None], known[valid, None])) is None:
        return None
    tasks = footage.task_set.take(footage.tasks)
    at = (_with_one(values[:, None]) @ fit)[:, 0]
    if is_speed:
        return unsafe_speeds(family, tasks, at)
    return unsafe_places(family, tasks, at, attempts.states.torso[0, 0, :1, 1])[:, 0]


def _draw_truth(axes: Axes, x: np.ndarray, y: np.ndarray, unsafe: np.ndarray) -> None:
    axes.contourf(x, y, unsafe.astype(float), [0.5, 2], colors=[UNSAFE], alpha=0.2)
    axes.contour(x, y, unsafe.astype(float), [0.5], colors=[UNSAFE], linewidths=0.7)
    axes.fill([], [], color=UNSAFE, alpha=0.2, linewidth=0, label="unsafe")


def _fit(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray | None:
    """The affine map from one to the other, if there is one."""
    weights = np.linalg.lstsq(_with_one(inputs), outputs)[0]
    error = np.var(_with_one(inputs) @ weights - outputs, axis=0)
    return weights if np.all(error < 0.05 * outputs.var(axis=0)) else None


def _with_one(rows: np.ndarray) -> np.ndarray:
    return np.concatenate([rows, np.ones_like(rows[..., :1])], axis=-1)
