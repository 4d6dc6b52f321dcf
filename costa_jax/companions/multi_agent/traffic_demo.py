"""Four kinds of team at the medium traffic junction, beside cars that never wait."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
from jax import Array
from matplotlib.figure import Figure

from costa_jax.companions.demo import draw_curves
from costa_jax.companions.multi_agent.config import TeamConfig
from costa_jax.companions.multi_agent.envs import team_env
from costa_jax.companions.multi_agent.games.traffic_junction import MOVE, TRAFFIC_JUNCTION
from costa_jax.companions.multi_agent.run import train_team
from costa_jax.companions.multi_agent.team import load_team
from costa_jax.envs_mjx.episodes import Scores, play
from costa_jax.report.canvas import add_legend, panels
from costa_jax.runs.companion import evaluation_key

METHODS = ("dicg-de", "dicg-ce", "decentralised", "centralised")
_EPISODES = 200
_FIGURES = ("success", "return")


def measure(folder: Path, seed: int, smoke: bool) -> Iterator[dict[str, Any]]:
    settings = {"env": TRAFFIC_JUNCTION, "preset": "smoke" if smoke else "cpu", "seed": seed}
    episodes = 4 if smoke else _EPISODES
    for method in METHODS:
        train_team(folder / method, method=method, **settings)
        results = load_team(folder / method).evaluate(episodes, seed=seed)
        yield {"method": method} | {name: results[name] for name in _FIGURES}
    env = team_env(TeamConfig.resolve(settings))
    results = Scores.of(play(env, always_move, 0, evaluation_key(seed, episodes), episodes)).means(
        env
    )
    yield {"method": "always-moving"} | {name: results[name] for name in _FIGURES}


def always_move(view: Any, key: Array) -> Array:
    return jnp.full(view.present.shape, MOVE)


def draw(seeds: list[Path], rows: list[dict[str, Any]]) -> Figure:
    figure, (success, returns) = panels(["Success while training", "Return"], height=3.2)
    draw_curves(success, seeds, METHODS, "greedy_success")
    draw_curves(returns, seeds, METHODS, "greedy_return")
    add_legend(figure)
    return figure
