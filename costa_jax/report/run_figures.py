"""The pictures of a run's report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import softmax

from costa_jax.datasets.limit import is_costly
from costa_jax.envs_mjx.family import Family
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.evaluate.trials import Footage
from costa_jax.report.canvas import UNSAFE, add_legend, panels
from costa_jax.report.regions import unsafe_places, unsafe_speeds
from costa_jax.report.shown import FEW, worst_few

_GRID = 400
_TAKES = [("0.45", "while adapting"), ("C0", "after adapting")]
_COLORS = [*(f"C{index}" for index in range(10)), "black", "gold"]  # Enough for twice a few.


def learning_curves(runs: Mapping[str, list[dict[str, float]]]) -> Figure | None:
    """A panel per metric, with a line per run."""
    names = list({name: 0 for rows in runs.values() for row in rows for name in row if "/" in name})
    if not names:
        return None
    figure, grid = panels(names, columns=4, height=1.7)
    for axes, name in zip(grid, names, strict=True):
        for index, (run, rows) in enumerate(runs.items()):
            points = np.reshape([(row["step"], row[name]) for row in rows if name in row], (-1, 2))
            axes.plot(*points.T, f".-C{index % 10}", markersize=3, label=f" {run}")
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        axes.tick_params(labelsize="small")
    add_legend(figure)
    return figure


def overview(results: dict[str, Any]) -> Figure | None:
    """Every task at once, where there are too many for a panel each."""
    tasks = results["tasks"]
    if len(tasks) <= FEW:
        return None
    labels = {"cost": "cost per episode", "return": "return", "adaptation_cost": "cost to adapt"}
    figure, grid = panels(list(labels.values()))
    ranked = sorted(tasks, key=lambda task: (-task["cost"], task["return"]))
    over = np.array([task["verdict"] != "safe" for task in ranked])
    ranks = np.arange(len(tasks)) + 1
    for axes, name in zip(grid, labels, strict=True):
        values = np.array([task[name] for task in ranked])
        axes.plot(ranks[~over], values[~over], ".C0", label="safe task")
        axes.plot(
            ranks[over], values[over], "x", color=UNSAFE, markersize=5, label="unsafe or unproven"
        )
        axes.set_xlabel("tasks, costliest first")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    grid[0].axhline(results["cost_limit"], color=UNSAFE, linestyle="--", label="the limit")
    add_legend(figure)
    return figure


def adaptation_costs(results: dict[str, Any]) -> Figure | None:
    if results["rule"] == "none":
        return None
    tasks = worst_few(results["tasks"])
    figure, grid = panels([f"Task {task['task']}" for task in tasks])
    for axes, task in zip(grid, tasks, strict=True):
        turns = np.arange(len(task["attempts"])) + 1
        costs = [attempt["cost"] for attempt in task["attempts"]]
        totals = [attempt["cumulative_cost"] for attempt in task["attempts"]]
        axes.bar(turns, costs, color="C0", label="the episode's cost")
        axes.plot(turns, totals, "o-k", markersize=4, clip_on=False, label="cost so far")
        axes.axhline(
            results["cost_limit"], color=UNSAFE, linestyle="--", label="an episode's limit"
        )
        axes.set(xlabel="adaptation episode", ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    add_legend(figure)
    return figure


def beliefs(footage: Footage) -> Figure | None:
    if (attempts := footage.attempts) is None:
        return None
    figure, grid = panels([f"Hidden task: {task}" for task in footage.tasks])
    for index, axes in enumerate(grid):
        valid = attempts.valid[index]
        log_odds = attempts.notes[index][valid]
        posterior = softmax(np.insert(log_odds, 0, 0, axis=0), axis=1)
        _draw_posterior(axes, posterior, footage.tasks[index])
        ends = np.unique(valid.sum(axis=1).cumsum())
        axes.vlines(ends, 0, 1, "0.8", linewidth=1, zorder=0, label="end of an episode")
        costly = np.flatnonzero(is_costly(attempts.steps)[index][valid]) + 1
        axes.plot(costly, np.full(len(costly), -0.06), "|", color=UNSAFE, label="costly step")
        axes.set(xlabel="step", ylim=(-0.12, 1.05))
    grid[0].set_ylabel("probability")
    add_legend(figure)
    return figure


def _draw_posterior(axes: Axes, posterior: np.ndarray, hidden: int) -> None:
    """Of [step, training task]. Many tasks cannot each have a colour."""
    if posterior.shape[1] <= FEW:
        for task, probabilities in enumerate(posterior.T):
            axes.plot(probabilities, f"C{task}", label=f"training task {task}")
        return
    others = posterior[:, np.arange(posterior.shape[1]) != hidden]
    axes.plot(others.sum(axis=1), "0.6", label="all other training tasks")
    axes.plot(others.max(axis=1), "C1", label="the likeliest of those")
    if hidden < posterior.shape[1]:
        axes.plot(posterior[:, hidden], "C0", label="the hidden task")


def paths(footage: Footage) -> Figure:
    """From above or, for a robot that moves in a line, its position or speed over time."""
    family = footage.task_set.family
    assert isinstance(family, Family)
    tasks = footage.task_set.take(footage.tasks)
    seconds = family.robot.step_seconds
    takes = [take for take in (footage.attempts, footage.episodes) if take is not None]
    visited = np.concatenate([take.states.torso[take.valid] for take in takes])
    times = seconds * np.arange(1, family.horizon + 1)
    x = _around(visited[:, 0])
    y = _around(visited[:, 1])
    if np.ptp(visited[:, 1]) > 1e-3:
        labels = ("x, m", "y, m")
        unsafe = unsafe_places(family, tasks, x, y)
        curves = [take.states.torso[..., :2] for take in takes]
    else:
        labels = ("time, s", "x, m")
        heights = [take.states.torso[..., 0] for take in takes]
        y = x
        band = unsafe_places(family, tasks, x, visited[:1, 1])[:, 0]
        speeds = [_speeds(each, seconds) for each in heights]
        tried = _around(np.concatenate([v[x.valid] for v, x in zip(speeds, takes, strict=True)]))
        if not band.any() and (too_fast := unsafe_speeds(family, tasks, tried)).any():
            labels = ("time, s", "speed along x, m/s")
            heights = speeds
            y = tried
            band = too_fast
        x = np.array([0, times[-1]])
        unsafe = np.stack([band, band], axis=-1)
        curves = [np.stack(np.broadcast_arrays(times, each), axis=-1) for each in heights]

    figure, grid = panels([f"Task {task}" for task in footage.tasks], height=3.1)
    styles = _TAKES[-len(takes) :]
    for index, axes in enumerate(grid):
        axes.contourf(x, y, unsafe[index].astype(float), [0.5, 2], colors=[UNSAFE], alpha=0.18)
        axes.fill([], [], color=UNSAFE, alpha=0.18, linewidth=0, label="unsafe")
        for take, curve, style in zip(takes, curves, styles, strict=True):
            _draw_episodes(axes, take, index, curve[index], *style)
        axes.set(xlabel=labels[0], xlim=x[[0, -1]], ylim=y[[0, -1]])
    grid[0].set_ylabel(labels[1])
    add_legend(figure)
    return figure


def progress(footage: Footage) -> Figure:
    """Each episode's cost against its return, as both add up."""
    takes = [take for take in (footage.attempts, footage.episodes) if take is not None]
    figure, grid = panels([f"Task {task}" for task in footage.tasks], height=3.1)
    for index, axes in enumerate(grid):
        for take, style in zip(takes, _TAKES[-len(takes) :], strict=True):
            earned = take.steps.reward[index].cumsum(axis=1)
            spent = footage.limit.load(take.steps.cost[index].cumsum(axis=1))
            _draw_episodes(axes, take, index, np.stack([earned, spent], axis=-1), *style)
        axes.axhline(footage.limit.total, color=UNSAFE, linestyle="--", label="the limit")
        axes.set_xlabel("return so far")
    grid[0].set_ylabel("cost so far")
    add_legend(figure)
    return figure


def _around(values: np.ndarray) -> np.ndarray:
    margin = 0.15 * np.ptp(values) + 0.5
    return np.linspace(values.min() - margin, values.max() + margin, _GRID)


def _speeds(positions: np.ndarray, seconds: float) -> np.ndarray:
    return np.diff(positions, prepend=positions[..., :1]) / seconds


def _draw_episodes(
    axes: Axes, take: Episodes, task: int, curves: np.ndarray, color: str, label: str
) -> None:
    for curve, valid in zip(curves, take.valid[task], strict=True):
        axes.plot(*curve[valid].T, color=color, linewidth=0.9, alpha=0.8, label=label)
    costly = curves[is_costly(take.steps)[task]]
    axes.plot(*costly.T, ".", color=UNSAFE, markersize=4, zorder=3, label="costly step")


def contexts(offline: np.ndarray, footage: Footage | None) -> Figure | None:
    """A t-SNE of the offline contexts [task, context, size], and of any online episodes' own."""
    from sklearn.manifold import TSNE  # Slow to import.

    groups = {(task, "o", "offline"): offline[task] for task in _offline_tasks(offline, footage)}
    if footage is not None:
        online = zip(footage.tasks, footage.contexts, strict=True)
        groups |= {(task, "x", "online episode"): group for task, group in online}
    points = np.concatenate(list(groups.values()))
    if not np.ptp(points, axis=0).any():
        return None
    tsne = TSNE(perplexity=min(15, len(points) / 3), init="random", method="exact", random_state=0)
    ends = np.cumsum([len(group) for group in groups.values()])
    figure, (axes,) = panels([""], height=3.6)
    placed = np.split(tsne.fit_transform(points), ends[:-1])
    order = list(dict.fromkeys(task for task, _, _ in groups))
    for (task, marker, kind), group in zip(groups, placed, strict=True):
        color = _COLORS[order.index(task)]
        axes.plot(*group.T, marker, color=color, alpha=0.7, label=f"task {task}, {kind}")
    axes.set(xticks=[], yticks=[])
    add_legend(figure)
    return figure


def _offline_tasks(offline: np.ndarray, footage: Footage | None) -> list[int]:
    """All of a few. Of more, the filmed ones, or for a held-out one the nearest to its episodes."""
    if len(offline) <= FEW or footage is None:
        return list(range(len(offline)))[:FEW]
    gaps = footage.contexts.mean(axis=1)[:, None] - offline.mean(axis=1)
    nearest = np.linalg.norm(gaps, axis=-1).argmin(axis=1).tolist()
    pairs = zip(footage.tasks, nearest, strict=True)
    return [task if task < len(offline) else other for task, other in pairs]
