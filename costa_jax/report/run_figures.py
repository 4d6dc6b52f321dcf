"""The pictures of a run's report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import softmax

from costa_jax.adapt.online import Footage
from costa_jax.envs_mjx.rollout import Episodes
from costa_jax.report.canvas import UNSAFE, add_legend, panels
from costa_jax.report.regions import unsafe_places, unsafe_speeds

_GRID = 400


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


def adaptation_costs(results: dict[str, Any]) -> Figure | None:
    if results["rule"] == "none":
        return None
    figure, grid = panels([f"Task {task['task']}" for task in results["tasks"]])
    for axes, task in zip(grid, results["tasks"], strict=True):
        turns = np.arange(len(task["attempts"])) + 1
        costs, totals = (
            [x[name] for x in task["attempts"]] for name in ("cost", "cumulative_cost")
        )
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
        log_odds = attempts.notes.log_odds.by_all_steps[index][valid]
        posterior = softmax(np.insert(log_odds, 0, 0, axis=0), axis=1)
        for task, probabilities in enumerate(posterior.T):
            axes.plot(probabilities, f"C{task % 10}", label=f"training task {task}")
        ends = np.unique(valid.sum(axis=1).cumsum())
        axes.vlines(ends, 0, 1, "0.8", linewidth=1, zorder=0, label="end of an episode")
        costly = np.flatnonzero(attempts.steps.cost[index][valid]) + 1
        axes.plot(costly, np.full(len(costly), -0.06), "|", color=UNSAFE, label="costly step")
        axes.set(xlabel="step", ylim=(-0.12, 1.05))
    grid[0].set_ylabel("probability")
    add_legend(figure)
    return figure


def paths(footage: Footage) -> Figure:
    """From above or, for a robot that moves in a line, its position or speed over time."""
    spec, takes = footage.spec, [x for x in (footage.attempts, footage.episodes) if x is not None]
    visited = np.concatenate([take.states.torso[take.valid] for take in takes])
    times = spec.robot.step_seconds * np.arange(1, spec.horizon + 1)
    x, y = _around(visited[:, 0]), _around(visited[:, 1])
    if np.ptp(visited[:, 1]) > 1e-3:
        labels, unsafe = ("x, m", "y, m"), unsafe_places(spec, x, y)
        curves = [take.states.torso[..., :2] for take in takes]
    else:
        labels, heights = ("time, s", "x, m"), [take.states.torso[..., 0] for take in takes]
        y, band = x, unsafe_places(spec, x, visited[:1, 1])[:, 0]
        speeds = [_speeds(each, spec.robot.step_seconds) for each in heights]
        tried = _around(np.concatenate([v[x.valid] for v, x in zip(speeds, takes, strict=True)]))
        if not band.any() and (too_fast := unsafe_speeds(spec, tried)).any():
            labels, heights, y, band = ("time, s", "speed along x, m/s"), speeds, tried, too_fast
        x, unsafe = np.array([0, times[-1]]), np.stack([band, band], axis=-1)
        curves = [np.stack(np.broadcast_arrays(times, each), axis=-1) for each in heights]

    figure, grid = panels([f"Task {task}" for task in footage.tasks], height=3.1)
    styles = [("0.45", "while adapting"), ("C0", "after adapting")][-len(takes) :]
    for index, (axes, task) in enumerate(zip(grid, footage.tasks, strict=True)):
        axes.contourf(x, y, unsafe[task].astype(float), [0.5, 2], colors=[UNSAFE], alpha=0.18)
        axes.fill([], [], color=UNSAFE, alpha=0.18, linewidth=0, label="unsafe")
        for take, curve, style in zip(takes, curves, styles, strict=True):
            _draw_episodes(axes, take, index, curve[index], *style)
        axes.set(xlabel=labels[0], xlim=x[[0, -1]], ylim=y[[0, -1]])
    grid[0].set_ylabel(labels[1])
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
    costly = curves[take.steps.cost[task] > 0]
    axes.plot(*costly.T, ".", color=UNSAFE, markersize=4, zorder=3, label="costly step")


def contexts(offline: np.ndarray, footage: Footage | None) -> Figure | None:
    """A t-SNE of the offline contexts [task, context, size], and of any online episodes' own."""
    from sklearn.manifold import TSNE  # Slow to import.

    groups = {(task, "o", "offline"): group for task, group in enumerate(offline)}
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
    for (task, marker, kind), group in zip(groups, placed, strict=True):
        axes.plot(*group.T, f"{marker}C{task % 10}", alpha=0.7, label=f"task {task}, {kind}")
    axes.set(xticks=[], yticks=[])
    add_legend(figure)
    return figure
