"""Three kinds of team on a small game of predator-prey."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from costa_jax.companions.demo import draw_curves
from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.companions.multi_agent.envs import team_env
from costa_jax.companions.multi_agent.games.predator_prey import PredatorPrey
from costa_jax.companions.multi_agent.run import train_team
from costa_jax.companions.multi_agent.team import load_team
from costa_jax.report.canvas import add_legend, panels
from costa_jax.runs.companion import read_run
from costa_jax.runs.folder import Folder

METHODS = ("dicg-ce", "decentralised", "centralised")
_HORIZON = 50
_EPISODES = 500
_SHOWN_STEP = 4


def measure(folder: Path, seed: int, smoke: bool) -> Iterator[dict[str, Any]]:
    for method in METHODS:
        sizes: dict[str, Any] = {"preset": "cpu", "horizon": _HORIZON}
        if smoke:
            sizes = {"preset": "smoke"}
        elif method == "dicg-ce":
            sizes["hidden"] = (32,)
        train_team(folder / method, method=method, seed=seed, **sizes)
        team = load_team(folder / method)
        episodes = 4 if smoke else _EPISODES
        yield {
            "method": method,
            "return": team.evaluate(episodes, seed=seed, sampled=True)["return"],
            "greedy_return": team.evaluate(episodes, seed=seed)["return"],
            "curve_mean": np.mean(
                [x["return"] for x in Folder(folder / method).read_metrics("return")]
            ),
        }


def draw(seeds: list[Path], rows: list[dict[str, Any]]) -> Figure:
    titles = ["Return while training", "Attention by distance", "Who attends to whom"]
    figure, (curves, by_distance, board) = panels(titles, height=3.2)
    draw_curves(curves, seeds, METHODS, "return")
    for seed in seeds:
        weights = load_team(seed / "dicg-ce").evaluate()["attention_by_distance"]
        by_distance.plot(list(map(int, weights)), list(weights.values()), "o-", color="C0", ms=3)
    by_distance.set(xlabel="steps to the other agent; 0 is itself", ylim=(0, None))
    _draw_board(board, seeds[0] / "dicg-ce")
    add_legend(figure)
    return figure


def _draw_board(axes: Axes, run: Path) -> None:
    """Early in one episode. Arrows run to those attended to, and rings are self-attention."""
    team = load_team(run)
    env = team_env(read_run(TeamConfig, run).config)
    assert isinstance(env, PredatorPrey)
    task = env.tasks([0])
    on = jnp.ones(1, bool)
    state = env.reset(jax.random.PRNGKey(0)[None], task)
    step = jax.jit(env.step)
    for _ in range(_SHOWN_STEP - 1):
        state, _ = step(state, team.act(env.observe(state).obs).action, task, on)
    attention = np.asarray(team.act(env.observe(state).obs).attention)[0]
    predators, prey = (np.asarray(cells[0, :, ::-1]) for cells in (state.predators, state.prey))
    axes.scatter(*prey.T, marker="s", color="tab:red", label="prey")
    rings = 4 * attention.diagonal()
    x, y = predators.T
    axes.scatter(x, y, s=90, c="0.6", edgecolors="C0", lw=rings, label="predator", zorder=3)
    for source, target in np.argwhere(~np.eye(len(attention), dtype=bool)):
        weight = attention[source, target]
        style = {"arrowstyle": "->", "connectionstyle": "arc3,rad=0.15", "lw": 3 * weight}
        style |= {"color": "C0", "shrinkA": 8, "shrinkB": 8}
        axes.annotate("", predators[target], predators[source], arrowprops=style)
    edges = np.arange(env.grid + 1) - 0.5
    axes.set(xticks=edges, yticks=edges, xlim=edges[[0, -1]], ylim=edges[[-1, 0]], aspect=1)
    axes.tick_params(length=0, labelleft=False, labelbottom=False)
    axes.spines[:].set_visible(False)
    axes.grid(color="0.9")
