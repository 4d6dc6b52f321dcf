"""What the `infer` rule believes, drawn over its episodes and beside the true constraint."""

import textwrap
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from costa_jax.constraints.conditions import Conditions, quantities
from costa_jax.constraints.wording import INSIDE, OUTSIDE, SUM, Wording
from costa_jax.datasets.limit import is_costly
from costa_jax.datasets.planning import Planning
from costa_jax.datasets.transition import AnyArray
from costa_jax.envs_mjx.family import Family
from costa_jax.evaluate.trials import Footage
from costa_jax.report.canvas import UNSAFE, add_legend, panels
from costa_jax.report.regions import unsafe_places, unsafe_speeds

_TASKS = 4
_MOST_BOUNDS = 2  # That are drawn for a task.
_GRID = 200


class _Steps(NamedTuple):
    """One task's steps [step] during adaptation, in order, and what it then believed."""

    row: int  # Of the task in the footage.
    quantities: AnyArray
    costly: np.ndarray
    episode: np.ndarray
    believed: Conditions  # [condition]


def believed_constraints(
    footage: Footage, planning: Planning | None, wording: Wording
) -> Figure | None:
    """For each task, a map of any regions, and a panel for each of its first other conditions."""
    attempts = footage.attempts
    if attempts is None or attempts.decisions is None or planning is None:
        return None
    cases = []
    for index in range(min(len(footage.tasks), _TASKS)):
        steps = _steps(footage, index, planning)
        forms = np.asarray(steps.believed.form)
        cases += [(steps, x) for x in np.flatnonzero(forms == INSIDE)[:1]]
        cases += [
            (steps, x) for x in np.flatnonzero((forms > 0) & (forms != INSIDE))[:_MOST_BOUNDS]
        ]
    if not cases:
        return None
    figure, grid = panels([f"Task {footage.tasks[steps.row]}" for steps, _ in cases], height=3)
    for axes, (steps, number) in zip(grid, cases, strict=True):
        draw = _map if steps.believed.form[number] == INSIDE else _against_time
        draw(axes, footage, steps, steps.believed.take(np.array([number])), wording)
    add_legend(figure)
    return figure


def _steps(footage: Footage, index: int, planning: Planning) -> _Steps:
    attempts = footage.attempts
    assert attempts is not None
    steps, valid = attempts.steps, attempts.valid[index]
    controls = planning.controls(steps.action[index].clip(-1, 1))
    last: AnyArray = np.concatenate([controls[:, :1], controls[:, :-1]], axis=1)
    seen = np.asarray(quantities(steps.obs[index], last, controls, steps.next_obs[index]))
    table = attempts.decisions[index, max(valid.any(axis=1).sum() - 1, 0)]
    believed = Conditions(*table.reshape(-1, table.shape[-1]).T)
    return _Steps(
        index, seen[valid], is_costly(steps)[index][valid], np.nonzero(valid)[0], believed
    )


def _against_time(
    axes: Axes, footage: Footage, steps: _Steps, one: Conditions, wording: Wording
) -> None:
    """A band is drawn by its quantity, with both of its edges."""
    is_band = one.form[0] == OUTSIDE and one.b[0] == 0
    plain = one._replace(form=0 * one.form + SUM) if is_band else one
    values = np.asarray(plain.value(steps.quantities))[:, 0] / one.a[0]
    time = np.arange(len(values))
    for episode in np.unique(steps.episode):
        own = steps.episode == episode
        axes.plot(time[own], values[own], "C0", linewidth=0.6, label="episodes")
    axes.plot(time[steps.costly], values[steps.costly], ".", color=UNSAFE, label="costly step")
    for edge in one.bound[0] / one.a[0] * np.array([1, -1][: 1 + is_band]):
        axes.axhline(edge, color="k", linestyle="--", linewidth=1, label="believed bound")
    grid = np.linspace(*axes.get_ylim(), _GRID)
    if (unsafe := _true_band(footage, steps, values, grid)) is not None:
        _draw_truth(axes, time[[0, -1]], grid, unsafe[:, None].repeat(2, axis=1))
    axes.set_xlabel("steps of adaptation")
    axes.set_ylabel(textwrap.fill(wording.subject(np.asarray(one.table)[0]), 30), parse_math=False)


def _map(axes: Axes, footage: Footage, steps: _Steps, one: Conditions, wording: Wording) -> None:
    """Every condition that reads only this region's place is shaded."""
    place = [int(one.first[0]), int(one.second[0])]
    points, believed = steps.quantities[:, place], steps.believed
    for episode in np.unique(steps.episode):
        axes.plot(*points[steps.episode == episode].T, "C0", linewidth=0.6, label="episodes")
    axes.plot(*points[steps.costly].T, ".", color=UNSAFE, label="costly step")
    axes.margins(0.15)
    x, y = (np.linspace(*ends, _GRID) for ends in (axes.get_xlim(), axes.get_ylim()))
    cells = np.stack(np.meshgrid(x, y), axis=-1)
    own = np.isin(believed.first, place) & np.isin(believed.second, place)
    at_cells: AnyArray = cells @ np.eye(steps.quantities.shape[1])[place]
    excess = believed.take(own).excess(at_cells)
    axes.contourf(x, y, excess.max(axis=-1) > 0, [0.5, 2], colors=["0.5"], alpha=0.5)
    axes.fill([], [], color="0.5", alpha=0.5, linewidth=0, label="believed unsafe")
    if (truth := _true_map(footage, steps, points, cells.reshape(-1, 2))) is not None:
        _draw_truth(axes, *truth)
    axes.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    axes.set_xlabel(wording.label(place[0]), parse_math=False)
    axes.set_ylabel(wording.label(place[1]), parse_math=False)


def _true_map(
    footage: Footage, steps: _Steps, points: np.ndarray, cells: np.ndarray
) -> tuple[np.ndarray, ...] | None:
    """Two coordinates [y, x] and whether it costs there, if the place is that of the torso."""
    family, attempts = footage.task_set.family, footage.attempts
    if attempts is None or not isinstance(family, Family):
        return None
    torso = attempts.states.torso[steps.row][attempts.valid[steps.row]][:, :2]
    to_torso, back = _fit(points, torso), _fit(torso, points)
    if to_torso is None or back is None:
        return None
    span = _with_one(cells) @ to_torso
    x, y = np.linspace(span.min(axis=0), span.max(axis=0), _GRID).T
    grid = _with_one(np.stack(np.meshgrid(x, y), axis=-1)) @ back
    task = footage.task_set.take([footage.tasks[steps.row]])
    return grid[..., 0], grid[..., 1], unsafe_places(family, task, x, y)[0]


def _true_band(
    footage: Footage, steps: _Steps, values: np.ndarray, grid: np.ndarray
) -> np.ndarray | None:
    """Which values of the `grid` cost, if they tell the torso's x, its y or its speed along x."""
    family, attempts = footage.task_set.family, footage.attempts
    if attempts is None or not isinstance(family, Family):
        return None
    torso, valid = attempts.states.torso[steps.row], attempts.valid[steps.row]
    speed = np.diff(torso[..., 0], prepend=torso[:, :1, 0]) / family.robot.step_seconds
    task, (x, y) = footage.task_set.take([footage.tasks[steps.row]]), torso[0, 0, :2, None]
    readers = [
        (torso[..., 0], lambda at: unsafe_places(family, task, at, y)),
        (torso[..., 1], lambda at: unsafe_places(family, task, x, at)),
        (speed, lambda at: unsafe_speeds(family, task, at)),
    ]
    for known, unsafe in readers:
        if (fit := _fit(values[:, None], known[valid, None])) is not None:
            return unsafe((_with_one(grid[:, None]) @ fit)[:, 0]).ravel()
    return None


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
